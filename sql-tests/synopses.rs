//! Synopses against their stated bounds. Each group of a query has other values, so it is a seed of its own.

use crate::harness::{Client, Server, weir};

/// Loads `rows`, a query of `n` and the columns `seed, id, x`, in commits of uneven size, and makes a view `early` of
/// `select` before and `late` after. On the way it checkpoints, and is killed and restarted with other workers.
fn load(select: &str, rows: &str, count: usize) -> (Server, Client) {
    let mut server = Server::launch(weir("serve").args(["--workers", "3", "--memory-limit", "64MB"]));
    let mut client = server.connect();
    client.run(&format!("CREATE STREAM s (seed int, id int, x bigint); CREATE MATERIALIZED VIEW early AS {select}"));
    let ends = [0, 1, count / 3, count / 3 + 50, count / 2, count - 200, count - 100, count];
    for (commit, range) in ends.windows(2).enumerate() {
        client.run(&format!("INSERT INTO s SELECT {rows} FROM generate_series({}, {}) AS n", range[0], range[1] - 1));
        if commit == 2 {
            client.run("CHECKPOINT");
        } else if commit == 4 {
            server.restart(2);
            client = server.connect();
        }
    }
    client.run(&format!("CREATE MATERIALIZED VIEW late AS {select}"));
    let expected = client.rows(&format!("{select} ORDER BY 1"));
    for view in ["early", "late"] {
        assert_eq!(client.rows(&format!("SELECT * FROM {view} ORDER BY 1")), expected, "{view}");
    }
    (server, client)
}

fn numbers<const N: usize>(client: &mut Client, sql: &str) -> [f64; N] {
    Vec::from_iter(client.row(sql).split('|').map(|it| it.parse().unwrap())).try_into().unwrap()
}

/// Values of which the `r`th most frequent has a share of about 1 / (12 r), shifted for each of `seeds`.
fn skewed(seeds: usize) -> String {
    format!(
        "n % {seeds}, n, floor(exp(12 * (n::bigint * 2654435761 % 1000003)::float8 / 1000003)) + n % {seeds} * 1000000"
    )
}

#[test]
fn distinct_counts_have_their_standard_error() {
    let select = "SELECT seed, approx_count_distinct(x) AS n FROM s GROUP BY seed";
    let (_server, mut client) = load(select, "n % 40, n, n % 800000", 900_000);
    let errors = "SELECT sqrt(avg(e * e)), max(abs(e)), abs(avg(e)) FROM (SELECT n / 20000.0 - 1 AS e FROM early) e";
    let [standard, worst, bias] = numbers(&mut client, errors);
    assert!(standard > 0.0 && standard < 0.0081 * 1.2 && worst < 0.025 && bias < 0.004, "{standard} {worst} {bias}");

    // An exact count would take 160,000 bytes a group for the values alone. This has a store's slack in it too.
    let [bytes] = numbers(&mut client, "SELECT state_bytes FROM weir.views WHERE name = 'late'");
    assert!(bytes < 40.0 * 80_000.0, "{bytes}");
    let small = "SELECT max(abs(n - size)) FROM (SELECT size, approx_count_distinct(size || ' ' || v) AS n
                 FROM generate_series(1, 1500, 13) size, generate_series(1, size) v GROUP BY size) counts";
    assert!(numbers::<1>(&mut client, small)[0] <= 1.0);
}

#[test]
fn percentiles_are_within_their_bound() {
    let fractions = "ARRAY[0, 0.001, 0.25, 0.5, 0.9, 0.99, 1]";
    let value = "(x - seed * 1000000 - 30) / 7.0::float8";
    let select = format!("SELECT seed, approx_percentile({value}, {fractions}) AS near FROM s GROUP BY seed");
    let (_server, mut client) = load(&select, &skewed(50), 50_000);
    let [compared, worst] = numbers(
        &mut client,
        &format!(
            "SELECT count(*), max(abs(a - b) / greatest(abs(b), 1e-9)) FROM (
               SELECT unnest(near) AS a, unnest(exact) AS b FROM early JOIN (
                 SELECT seed, percentile_disc({fractions}) WITHIN GROUP (ORDER BY {value}) AS exact FROM s GROUP BY seed
               ) exact USING (seed)) pairs"
        ),
    );
    assert!(compared == 350.0 && worst > 0.0 && worst <= 1.0 / 128.0, "{compared} {worst}");
}

#[test]
fn frequent_values_are_found_among_many_rare_ones() {
    let select = "SELECT seed, approx_top_k(x, 10) AS top, approx_top_k(x, 1000) AS long FROM s GROUP BY seed";
    let (_server, mut client) = load(select, &skewed(8), 240_000);
    client.run("CREATE VIEW exact AS SELECT seed, x, count(*) / 30000.0 AS share FROM s GROUP BY seed, x");
    assert!(numbers::<1>(&mut client, "SELECT min(n) FROM (SELECT count(*) n FROM exact GROUP BY seed) c")[0] > 8000.0);
    let wrong = "SELECT count(*) FROM early WHERE top <> ARRAY(SELECT seed * 1000000::bigint + generate_series(1, 10))";
    assert_eq!(client.row(wrong), "0");
    let edges = "SELECT min(share) FILTER (WHERE x = ANY (long)), max(share) FILTER (WHERE x <> ALL (long))
                 FROM exact JOIN early USING (seed)";
    let [least_listed, most_missed] = numbers(&mut client, edges);
    assert!(least_listed > 0.001 && most_missed < 0.002, "{least_listed} {most_missed}");
}

#[test]
fn frequencies_are_never_low_and_seldom_high() {
    let (_server, mut client) =
        load("SELECT seed, count_min_sketch(x) AS c FROM s GROUP BY seed", &skewed(20), 100_000);
    let errors = "SELECT min(e), max(e), avg((e > 0.0027 * 5000)::int) FROM (
                    SELECT approx_frequency(c, x) - n AS e
                    FROM (SELECT seed, x, count(*) AS n FROM s GROUP BY seed, x) exact JOIN early USING (seed)) errors";
    let [least, most, past_the_bound] = numbers(&mut client, errors);
    assert!(least == 0.0 && most > 0.0 && past_the_bound < 0.02, "{least} {most} {past_the_bound}");
}

#[test]
fn every_row_is_as_likely_to_be_sampled() {
    // The first half of each group's rows have the value 0, and the others are spread over 1 to 10.
    let select = "SELECT seed, reservoir_sample(x, 20, id) AS drawn FROM s GROUP BY seed";
    let (_server, mut client) = load(select, "n % 500, n, greatest(n / 5000 - 9, 0)", 100_000);
    let fit = "SELECT count(*), sum(n), sum((n - due) ^ 2 / due) FROM (
                 SELECT count(*) AS n, CASE x WHEN 0 THEN 5000.0 ELSE 500.0 END AS due
                 FROM early, unnest(drawn) AS x GROUP BY x) counts";
    let [values, drawn, chi_squared] = numbers(&mut client, fit);
    // With 10 degrees of freedom, one fair draw in a thousand is past 29.6.
    assert!(values == 11.0 && drawn == 10_000.0 && chi_squared < 29.6, "{values} {drawn} {chi_squared}");
}

#[test]
fn synopses_that_outgrow_memory_are_read_back() {
    let server = Server::launch(weir("serve").args(["--workers", "2", "--memory-limit", "16MB"]));
    let select = "SELECT seed, approx_count_distinct(x), approx_percentile(id, 0.5), md5(count_min_sketch(x)),
                         approx_top_k(x || repeat('.', 40), 2), reservoir_sample(x, 3, id) FROM s GROUP BY seed";
    let mut client = server.connect();
    client.run(&format!("CREATE STREAM s (seed int, id int, x bigint); CREATE MATERIALIZED VIEW v AS {select}"));
    for commit in 0..4 {
        client.run(&format!(
            "INSERT INTO s SELECT n % 3000, n + {commit}, n * {commit} FROM generate_series(1, 60000) n"
        ));
    }
    assert_eq!(client.rows("SELECT * FROM v ORDER BY 1"), client.rows(&format!("{select} ORDER BY 1")));
    // Only a read of the view itself waits until it has caught up.
    let [bytes] = numbers(&mut client, "SELECT state_bytes FROM weir.views");
    assert!(bytes > 16e6, "{bytes}");
}
