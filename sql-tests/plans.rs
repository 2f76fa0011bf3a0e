//! What views become once their subqueries are joins, their conditions are moved down and their joins are in order.

use crate::harness::{Server, tpch};

/// The scans, conditions and joins of the view of `query`, over TPC-H's tables.
fn outline(query: &str) -> String {
    let server = Server::start();
    let mut client = server.connect();
    client.run(&format!("{}; CREATE MATERIALIZED VIEW v AS {query}", tpch::SCHEMA));
    let outline = |line: &String| {
        let (text, indent) = (line.trim_start(), " ".repeat((line.len() - line.trim_start().len()) / 2));
        match text.split_once("] where ") {
            Some((_, conditions)) => Some(format!("{indent}where {conditions}\n")),
            None if text.starts_with("Scan") => Some(format!("{indent}{}\n", text.split(" [").next()?)),
            None => text
                .to_lowercase()
                .contains("join")
                .then(|| format!("{indent}{}\n", text.split(" (state").next().unwrap())),
        }
    };
    client.rows("EXPLAIN v").iter().filter_map(outline).collect()
}

#[test]
fn filtered_inputs_and_unique_keys_are_joined_first() {
    insta::assert_snapshot!(outline(&tpch::query(5)), @r"
    Inner Join on o_custkey = c_custkey AND s_nationkey = c_nationkey
      Inner Join on s_suppkey = l_suppkey
        Inner Join on n_nationkey = s_nationkey
          Inner Join on r_regionkey = n_regionkey
            where r_name = 'ASIA'
             Scan region
            Scan nation
          Scan supplier
        Inner Join on o_orderkey = l_orderkey
          where o_orderdate >= '1994-01-01' AND o_orderdate::timestamp without time zone < '1995-01-01 00:00:00'
           Scan orders
          Scan lineitem
      Scan customer
    ");
}

#[test]
fn a_key_is_taken_out_of_an_or() {
    let query = "SELECT 1 FROM lineitem, part WHERE (p_partkey = l_partkey AND p_size = 1 AND l_tax > 0) \
                 OR (p_partkey = l_partkey AND p_size = 2 AND 1 / l_tax > 0)";
    insta::assert_snapshot!(outline(query), @r"
    Inner Join on p_partkey = l_partkey AND p_size = 1 AND l_tax > 0.00 OR p_size = 2 AND 1 / l_tax > 0.0000000000000000
      where p_size = 2 OR p_size = 1
       Scan part
      Scan lineitem
    ");
}

#[test]
fn a_correlation_by_equality_needs_no_domain() {
    insta::assert_snapshot!(outline(&tpch::query(17)), @r"
    Inner Join on p_partkey = l_partkey AND l_quantity::numeric(38,17) < avg(l_quantity) * 0.2
     Inner Join on p_partkey = l_partkey
       where p_brand = 'Brand#23' AND p_container = 'MED BOX'
        Scan part
       Scan lineitem
         where l_partkey IS NOT NULL
          Scan lineitem
    ");
}

#[test]
fn not_in_has_a_key() {
    insta::assert_snapshot!(outline("SELECT 1 FROM customer WHERE c_custkey NOT IN (SELECT o_custkey FROM orders)"), @r"
    Inner Join on NOT (((c_custkey IS NOT NULL) <= bool_or(o_custkey IS NULL)) IS NOT DISTINCT FROM true)
      Anti Join on c_custkey = o_custkey
        Scan customer
        Scan orders
          Scan orders
    ");
}
