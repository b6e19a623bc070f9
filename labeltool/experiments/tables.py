"""The paper's tables, and comparisons between their rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from labeltool.experiments.runner import ExperimentRunner

CODE_SIZES = (10, 20, 30, 40, 50, 80)
_TIE_TOLERANCE = 0.02
"""Errors that differ by less than this fraction are reported as equal."""
TableRows = list[dict[str, Any]]


class ExperimentTable(NamedTuple):
    """One table, with the conclusions drawn from its rows."""

    title: str
    rows: TableRows
    findings: list[str]

    def to_json(self) -> dict[str, Any]:
        """Return the table as a value of "tables" in results.json."""
        return {"title": self.title, "rows": self.rows, "findings": self.findings}


def build_table1(runner: ExperimentRunner) -> ExperimentTable:
    rows = _evaluate_probes(runner, ["paper-autoencoder", "paper"])
    return ExperimentTable(
        "Table 1: a linear probe on frozen embeddings",
        rows,
        [compare_recipes(rows, "paper", "paper-autoencoder")],
    )


def build_table2(runner: ExperimentRunner) -> ExperimentTable:
    rows = _evaluate_recipes(runner, ["paper-supervised", "paper-autoencoder", "paper"])
    findings = [
        compare_recipes(rows, "paper", "paper-autoencoder"),
        compare_recipes(rows, "paper", "paper-supervised"),
    ]
    return ExperimentTable("Table 2 and figure 5: semi-supervised training", rows, findings)


def build_table4(runner: ExperimentRunner) -> ExperimentTable:
    names = [f"paper-adversarial{conditioning}" for conditioning in ("", "-input", "-pose", "-input-pose")]
    rows = _evaluate_recipes(runner, ["paper", *names])
    return ExperimentTable(
        "Table 4: the adversarial term", rows, [compare_recipes(rows, name, "paper") for name in names]
    )


def build_table6(runner: ExperimentRunner) -> ExperimentTable:
    rows = _evaluate_probes(runner, ["paper-context", "paper-autoencoder", "paper"])
    findings = [
        compare_recipes(rows, "paper-autoencoder", "paper-context"),
        compare_recipes(rows, "paper", "paper-context"),
    ]
    return ExperimentTable("Table 6: a linear probe, with the context encoder", rows, findings)


def build_embedding_size_table(runner: ExperimentRunner) -> ExperimentTable:
    label_count = runner.label_counts[-1]
    rows = [
        {
            "code_size": code_size,
            "labels": label_count,
            **runner.evaluate_linear_probe(runner.train_network("paper", code_size=code_size), label_count),
        }
        for code_size in CODE_SIZES
    ]
    best_size = min(rows, key=lambda row: row["mean_mm"])["code_size"]
    return ExperimentTable(
        "Figure 3: a linear probe on embeddings of each size",
        rows,
        [f"Size {best_size} has the lowest error."],
    )


def compare_recipes(rows: TableRows, recipe: str, baseline: str) -> str:
    """Describe the mean error of `recipe` relative to `baseline`, for each number of labels in `rows`."""
    errors = {(row["recipe"], row["labels"]): row["mean_mm"] for row in rows}
    comparisons = []
    for label_count in sorted({label_count for _, label_count in errors}):
        change = errors[recipe, label_count] / errors[baseline, label_count] - 1
        if abs(change) < _TIE_TOLERANCE:
            comparison = "equal"
        else:
            comparison = f"{abs(change):.0%} {'better' if change < 0 else 'worse'}"
        comparisons.append(f"{comparison} with {label_count} labels")
    return f"{recipe} against {baseline}: {', '.join(comparisons)}."


def _evaluate_probes(runner: ExperimentRunner, names: Sequence[str]) -> TableRows:
    return [
        {
            "recipe": name,
            "labels": label_count,
            **runner.evaluate_linear_probe(runner.train_network(name), label_count),
        }
        for label_count in runner.label_counts
        for name in names
    ]


def _evaluate_recipes(runner: ExperimentRunner, names: Sequence[str]) -> TableRows:
    return [
        {
            "recipe": name,
            "labels": label_count,
            **runner.evaluate_network(runner.train_network(name, label_count)),
        }
        for label_count in runner.label_counts
        for name in names
    ]
