"""Pair terms: what two or three columns' values do together, which gates on one column each cannot hold.

Training rows make *candidates* of three kinds: the sums of one table's cells (`tables`), short vectors whose product
speaks for cells that training did not see (`svd`), and many weak tables that are fitted together (`joint`). `screening`
says which are worth making. Validation rows then choose among them, and weigh their features (`fitting`).
"""
