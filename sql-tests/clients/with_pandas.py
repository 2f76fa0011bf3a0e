"""pandas, through SQLAlchemy."""

import unittest
from datetime import date

import pandas as pd
import sqlalchemy as sa

FRAME = pd.DataFrame(
    {
        "id": [1, 2, 3],
        "Unit price": [1.5, None, -0.1],
        "name": ["a'b", None, "é"],
        "sold": [True, False, True],
        "at": pd.to_datetime(["2024-01-01 10:00:00.000001", None, "1960-05-05 00:00:00.0"]).as_unit("us"),
        "utc": pd.to_datetime(["2024-01-01", "2024-07-01", None], utc=True).as_unit("us"),
    }
)


class Pandas(unittest.TestCase):
    def test_a_frame_goes_both_ways(self):
        for driver, method in [("psycopg", None), ("psycopg", "multi"), ("psycopg2", None)]:
            with self.subTest(driver=driver, method=method):
                engine = sa.create_engine(f"postgresql+{driver}://")
                FRAME[:2].to_sql("sales", engine, if_exists="replace", index_label="row", method=method)
                FRAME[2:].to_sql("sales", engine, if_exists="append", index_label="row", method=method)
                for source in ["sales", "SELECT * FROM sales"]:
                    found = pd.read_sql(source, engine, index_col="row").sort_index().rename_axis(None)
                    pd.testing.assert_frame_equal(found, FRAME)
                query = sa.text("SELECT id, at::date AS day FROM sales WHERE id <> :id ORDER BY id")
                chunks = pd.read_sql(query, engine, params={"id": 2}, chunksize=1)
                self.assertEqual([chunk.day[0] for chunk in chunks], [date(2024, 1, 1), date(1960, 5, 5)])


unittest.main()
