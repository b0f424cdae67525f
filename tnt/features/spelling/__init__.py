"""Numbers and dates as people write them.

Most cells can mean only one thing. A few, such as `12.500` and `01/02/2024`, can mean two. Training settles those
from all of a column's rows (`learning`) and saves the result as a `Reading`, which scoring then follows (`applying`).
"""
