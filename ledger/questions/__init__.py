"""The parts of a question: its record, who may answer, and the kinds of answer."""
