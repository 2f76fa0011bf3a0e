//! TPC-H: its tables, their rows and its 22 queries, from the `tpchgen` crate.

use std::fmt::Display;
use std::sync::LazyLock;

use tpchgen::distribution::Distributions;
use tpchgen::generators::*;
use tpchgen::text::TextPool;

use super::Client;

pub const SCHEMA: &str = "
    CREATE TABLE region (r_regionkey int PRIMARY KEY, r_name text, r_comment text);
    CREATE TABLE nation (n_nationkey int PRIMARY KEY, n_name text, n_regionkey int, n_comment text);
    CREATE TABLE supplier (s_suppkey int PRIMARY KEY, s_name text, s_address text, s_nationkey int, s_phone text,
        s_acctbal numeric(15,2), s_comment text);
    CREATE TABLE customer (c_custkey int PRIMARY KEY, c_name text, c_address text, c_nationkey int, c_phone text,
        c_acctbal numeric(15,2), c_mktsegment text, c_comment text);
    CREATE TABLE part (p_partkey int PRIMARY KEY, p_name text, p_mfgr text, p_brand text, p_type text, p_size int,
        p_container text, p_retailprice numeric(15,2), p_comment text);
    CREATE TABLE partsupp (ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost numeric(15,2),
        ps_comment text, PRIMARY KEY (ps_partkey, ps_suppkey));
    CREATE TABLE orders (o_orderkey bigint PRIMARY KEY, o_custkey int, o_orderstatus text, o_totalprice numeric(15,2),
        o_orderdate date, o_orderpriority text, o_clerk text, o_shippriority int, o_comment text);
    CREATE TABLE lineitem (l_orderkey bigint, l_partkey int, l_suppkey int, l_linenumber int, l_quantity numeric(15,2),
        l_extendedprice numeric(15,2), l_discount numeric(15,2), l_tax numeric(15,2), l_returnflag text,
        l_linestatus text, l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct text, l_shipmode text,
        l_comment text, PRIMARY KEY (l_orderkey, l_linenumber))";

/// Each query's parameters, as in the specification's validation run, and how many rows it asks for.
const PARAMETERS: [(&str, Option<u32>); 22] = [
    ("90", None),
    ("15,BRASS,EUROPE", Some(100)),
    ("BUILDING,1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA,1994-01-01", None),
    ("1994-01-01,0.06,24", None),
    ("FRANCE,GERMANY", None),
    ("BRAZIL,AMERICA,ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY,0.0001", None),
    ("MAIL,SHIP,1994-01-01", None),
    ("special,requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9", None),
    ("Brand#23,MED BOX", None),
    ("300", Some(100)),
    ("Brand#12,Brand#23,Brand#34,1,10,20", None),
    ("forest,1994-01-01,CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13,31,23,29,30,18,17", None),
];

/// Query `number`, from 1. The view of query 15 is a WITH query, as in its approved variant.
pub fn query(number: usize) -> String {
    let (parameters, limit) = PARAMETERS[number - 1];
    let template = tpchgen::q_and_a::queries::query(number as i32).unwrap().replace("day (3)", "day").replace(":s", "");
    let mut sql = template.split_whitespace().collect::<Vec<_>>().join(" ");
    for (index, value) in Vec::from_iter(parameters.split(',').enumerate()).into_iter().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    let query = match Vec::from_iter(sql.split(';'))[..] {
        [view, query, _, _] => format!("{}){query}", view.replace("create view", "with").replace(" as ", " as (")),
        ref statements => statements[0].to_owned(),
    };
    limit.map_or(query.clone(), |limit| format!("{query} limit {limit}"))
}

/// The rows at some scale, of which the orders come in parts.
pub struct Rows {
    pub scale: f64,
    pub parts: i32,
}

/// Comments are cut from this. The specification's is 300 MB, and takes long to make.
static TEXT: LazyLock<TextPool> = LazyLock::new(|| TextPool::new(1 << 20, Distributions::static_default()));

macro_rules! generate {
    ($generator:ident $(, $argument:expr)*) => {
        lines($generator::new_with_distributions_and_text_pool($($argument,)* Distributions::static_default(), &TEXT).iter())
    };
}

fn lines(rows: impl Iterator<Item = impl Display>) -> String {
    rows.map(|row| row.to_string().trim_end_matches('|').to_owned() + "\n").collect()
}

pub fn copy(client: &mut Client, table: &str, lines: &str) {
    let reply = client.copy_in(&format!("COPY {table} FROM STDIN (DELIMITER '|')"), lines.as_bytes());
    assert_eq!(reply.error, None);
}

impl Rows {
    /// Makes the tables, and fills them with all but the last `held_back` parts of the orders.
    pub fn load(&self, client: &mut Client, held_back: i32) {
        client.run(SCHEMA);
        copy(client, "region", &generate!(RegionGenerator));
        copy(client, "nation", &generate!(NationGenerator));
        copy(client, "supplier", &generate!(SupplierGenerator, self.scale, 1, 1));
        copy(client, "customer", &generate!(CustomerGenerator, self.scale, 1, 1));
        copy(client, "part", &generate!(PartGenerator, self.scale, 1, 1));
        let supplies = PartSuppGenerator::new_with_text_pool(self.scale, 1, 1, &TEXT);
        copy(client, "partsupp", &lines(supplies.iter()));
        (1..=self.parts - held_back).for_each(|part| self.add_orders(client, part));
    }

    /// The orders of one part, and their lines.
    pub fn orders(&self, part: i32) -> [String; 2] {
        [
            generate!(OrderGenerator, self.scale, part, self.parts),
            generate!(LineItemGenerator, self.scale, part, self.parts),
        ]
    }

    pub fn add_orders(&self, client: &mut Client, part: i32) {
        let [orders, lines] = self.orders(part);
        client.run("BEGIN");
        copy(client, "orders", &orders);
        copy(client, "lineitem", &lines);
        client.run("COMMIT");
    }
}
