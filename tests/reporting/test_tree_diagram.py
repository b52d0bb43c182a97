"""The report's diagram of the first tree."""

from dgbt.reporting.tree_diagram import build_tree_diagram


def assert_conditions_select_rows(node, rows):
    assert node.n_rows == len(rows)
    for child in node.children:
        operator, threshold, *or_missing = child.condition.replace(",", "").split()
        values = rows[child.feature]
        is_selected = values <= float(threshold) if operator == "≤" else values > float(threshold)
        if or_missing:
            is_selected |= values.isna()
        assert_conditions_select_rows(child, rows[is_selected])


def test_displayed_conditions_select_displayed_row_counts(frame, train_model):
    root = build_tree_diagram(train_model(frame, "value", features=["x", "noisy_x"]))
    assert root.children[0].children
    assert_conditions_select_rows(root, frame)
