"""SQLAlchemy's Core and ORM, over each of its drivers."""

import asyncio
import unittest
from datetime import datetime
from decimal import Decimal

import sqlalchemy as sa
from samples import SAMPLES
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql as pg
from sqlalchemy.ext.asyncio import create_async_engine

TYPES = {
    "boolean": sa.Boolean(),
    "smallint": sa.SmallInteger(),
    "integer": sa.Integer(),
    "bigint": sa.BigInteger(),
    "real": sa.REAL(),
    "double precision": sa.Double(),
    "numeric": sa.Numeric(),
    "numeric(38,20)": sa.Numeric(38, 20),
    "text": sa.Text(),
    "varchar(5)": sa.String(5),
    "char(3)": sa.CHAR(3),
    "bytea": sa.LargeBinary(),
    "date": sa.Date(),
    "time": sa.Time(),
    "timestamp": sa.DateTime(),
    "timestamptz": sa.DateTime(timezone=True),
    "interval": sa.Interval(),
    "uuid": sa.Uuid(),
    "json": sa.JSON(none_as_null=True),
    "jsonb": pg.JSONB(none_as_null=True),
}
TYPES |= {f"{name}[]": pg.ARRAY(element, dimensions=1) for name, element in TYPES.items()}


class Base(orm.DeclarativeBase):
    pass


class Author(Base):
    __tablename__ = "authors"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(sa.String(30), unique=True)
    joined: orm.Mapped[datetime] = orm.mapped_column(server_default=sa.func.now())
    books: orm.Mapped[list["Book"]] = orm.relationship(
        primaryjoin="Author.id == foreign(Book.author_id)", cascade="all, delete-orphan", order_by="Book.id"
    )


class Book(Base):
    __tablename__ = "books"
    id: orm.Mapped[int] = orm.mapped_column(sa.BigInteger, sa.Identity(), primary_key=True)
    author_id: orm.Mapped[int] = orm.mapped_column(index=True)
    cover: orm.Mapped[str] = orm.mapped_column(
        sa.Enum("soft", "hard", name="cover", native_enum=False, create_constraint=True), default="soft"
    )
    price: orm.Mapped[Decimal] = orm.mapped_column(sa.Numeric(6, 2))


class Sqlalchemy(unittest.TestCase):
    def with_each_driver(self, work):
        async def with_asyncpg():
            engine = create_async_engine("postgresql+asyncpg://", poolclass=sa.NullPool)
            async with engine.connect() as connection:
                await connection.run_sync(work)

        for driver in ["psycopg", "psycopg2"]:
            with self.subTest(driver), sa.create_engine(f"postgresql+{driver}://").connect() as connection:
                work(connection)
        with self.subTest("asyncpg"):
            asyncio.run(with_asyncpg())

    def test_every_type_goes_both_ways(self):
        def work(connection):
            columns = (sa.Column(name, column_type) for name, column_type in TYPES.items())
            table = sa.Table("typed", sa.MetaData(), sa.Column("n", sa.Integer), *columns)
            table.drop(connection, checkfirst=True)
            table.create(connection)
            rows = [{name: values[n % len(values)] for name, values in SAMPLES.items()} | {"n": n} for n in range(4)]
            connection.execute(table.insert(), rows)
            connection.commit()
            self.assertEqual([row._asdict() for row in connection.execute(table.select().order_by("n"))], rows)
            self.assertEqual(connection.scalar(sa.select(table.c.n).where(table.c.jsonb["a"].as_boolean()).order_by("n")), 0)

        self.with_each_driver(work)

    def test_objects_are_saved_found_changed_and_deleted(self):
        def work(connection):
            Base.metadata.drop_all(connection)
            Base.metadata.create_all(connection)
            connection.commit()
            session = orm.Session(connection)
            ann, bob = Author(name="Ann", books=[Book(price=5), Book(price=Decimal("7.25"))]), Author(name="Bob")
            session.add_all([ann, bob])
            session.commit()
            self.assertEqual([ann.id, bob.id, type(ann.joined)], [1, 2, datetime])

            with self.assertRaises(sa.exc.IntegrityError), session.begin_nested():
                session.add(Author(name="Ann"))
            ann.books[0].price += 1
            upsert = pg.insert(Author).values(id=2, name="Bo")
            session.execute(upsert.on_conflict_do_update(index_elements=["id"], set_={"name": upsert.excluded.name}))
            session.commit()
            totals = sa.select(Author.name, sa.func.sum(Book.price)).outerjoin(Author.books).group_by(Author.name)
            self.assertEqual(session.execute(totals.order_by(Author.name)).all(), [("Ann", Decimal("13.25")), ("Bo", None)])
            for load in [orm.joinedload, orm.selectinload]:
                session.expire_all()
                query = sa.select(Author).where(Author.books.any(Book.price > 7)).options(load(Author.books)).limit(1)
                self.assertEqual([book.price for book in session.scalars(query).unique().one().books], [6, Decimal("7.25")])
            streamed = session.scalars(sa.select(Author.name).order_by(Author.id).execution_options(yield_per=1))
            self.assertEqual(list(streamed), ["Ann", "Bo"])

            session.delete(ann)
            session.commit()
            self.assertEqual(session.query(Book).count(), 0)

        self.with_each_driver(work)


unittest.main()
