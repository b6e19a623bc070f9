import pytest
from hypothesis import given
from hypothesis import strategies as st

from labeltool_datasets.annotations import read_keypoint_records
from labeltool_datasets.errors import InputError
from labeltool_datasets.skeleton import HAND21

HEADER = "frame,wrist_x,wrist_y,wrist_z\n"


@pytest.fixture(scope="module")
def read_records(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "labels.csv"

    def write_and_read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return [(record.frame, record.joint, record.values) for record in read_keypoint_records(path, HAND21)]

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "3,-1.5,2.25,1200.5\n4,,,\n",
        "\ufeffFrame;Wrist X;Wrist Y;Wrist Z\r\n3;-1,5;2,250;1.200,5\r\n;;;\r\n",
        "sep=\t\nMy labels\n\nframe\twrist_z (mm)\tnote\twrist.x\twrist_y\n"
        "3.0\t1,200.5\thm\t\N{MINUS SIGN}1.5\t2.25",
        ",frame, wrist_x, wrist_y, wrist_z,,\r0, 3, -1.5, 2.25, 1.2005e3,,\r1,4,NaN,NA,#N/A\r",
        HEADER + '3,"-1,5","2,25","1 200,5"\n' + HEADER,
    ],
)
def test_read_table_with_spreadsheet_variants_returns_same_record(read_records, text):
    assert read_records(text) == [(3, "wrist", (-1.5, 2.25, 1200.5))]


@given(st.tuples(*[st.integers(-(10**7), 10**7)] * 3), st.sampled_from([",.", ";,", ";.", "\t."]))
def test_read_table_in_any_dialect_preserves_numbers(read_records, thousandths, dialect):
    values = tuple(value / 1000 for value in thousandths)
    text = HEADER + "0," + ",".join(f"{value:.3f}" for value in values)
    assert read_records(text.translate(str.maketrans(",.", dialect))) == [(0, "wrist", values)]


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        (HEADER + "0,1,2,\n", "line 2: wrist_z.*all of a keypoint's coordinates"),
        (HEADER + "0,1,2,3\n1,1,two,3\n", "line 3: wrist_y is 'two'"),
        (HEADER + "0,1,2,inf\n", "wrist_z is 'inf'"),
        (HEADER + "0.5,1,2,3\n", "Write an integer"),
        (HEADER + "0,1,5,2,5,3,5\n", "more cells than the header"),
        (HEADER + '0,1,2,"1,234"\n', "decimal comma or thousands"),
        (HEADER + '0,1.5,"2,5",3\n', "wrist_y is '2,5'"),
        (HEADER + "0,1,2,3\n1,1.2", "line 3 is truncated"),
        ("frame,wrist_x,wrist_y\n0,1,2\n", "wrist_z"),
        ("frame,rist_x,rist_y,rist_z\n", "unknown keypoint 'rist'. Did you mean 'wrist'"),
        ("frame,camera,joint,u,v,occluded\n0,a,wrist,1,2,maybe\n", "occluded is 'maybe'"),
        ("a,b\n1,2\n", "no labels in a known format"),
        (HEADER.encode("utf-16"), "UTF-8"),
    ],
)
def test_read_table_with_invalid_content_reports_cause(read_records, text, message_pattern):
    with pytest.raises(InputError, match=f"labels.csv.*{message_pattern}"):
        read_records(text)
