"""The PreView codes, FAISS over them, and the frames that are worth labelling."""
