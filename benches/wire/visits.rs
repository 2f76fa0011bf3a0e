//! A view with as much state as is wanted: totals for each of very many pages.
//!
//! Every other visit is to a new page. The rest go to earlier ones by Zipf's law, so a few pages are
//! hot, and every page may be needed again.

use std::time::Instant;

use bytes::BufMut;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Server, weir};

const STREAM: &str = "CREATE STREAM visits (page text, load_us bigint)";
pub const TOTALS: &str =
    "SELECT page, count(*) AS visits, sum(load_us) AS total_us, max(load_us) AS worst_us FROM visits GROUP BY page";
const SITE: &str = "https://shop.example.com/catalogue/garden/furniture/benches/reviews?sort=newest&item=";
const COMMIT_ROWS: u64 = 20_000;

/// The server's command, on `data`.
pub fn serve(data: &std::path::Path, memory_limit_bytes: Option<usize>) -> Server {
    let mut command = weir("serve");
    command.arg("--data").arg(data);
    Server::launch(command.args(memory_limit_bytes.map(|bytes| format!("--memory-limit={bytes}"))))
}

/// The generator, and its own tally of what it has sent.
pub struct Visits {
    random: SmallRng,
    pub rows: u64,
    total_us: i64,
    first_page_visits: u64,
}

impl Visits {
    /// Makes the stream, and the view `totals`.
    pub fn create(client: &mut Client) -> Self {
        client.run(&format!("{STREAM}; CREATE MATERIALIZED VIEW totals AS {TOTALS}"));
        Self { random: SmallRng::seed_from_u64(1), rows: 0, total_us: 0, first_page_visits: 0 }
    }

    /// Loads until the view's state has this size, and gives the rows a second, up to the view's catching up.
    pub fn load_until(&mut self, client: &mut Client, state_bytes: usize) -> f64 {
        let (start, before, mut data) = (Instant::now(), self.rows, Vec::new());
        while self.rows == before || Self::state_bytes(client) < state_bytes {
            for _ in 0..(state_bytes >> 26).clamp(1, 25) {
                self.write_commit(&mut data);
                assert_eq!(client.copy_in("COPY visits FROM STDIN BINARY", &data).error, None);
            }
        }
        self.look_up(client);
        (self.rows - before) as f64 / start.elapsed().as_secs_f64()
    }

    pub fn state_bytes(client: &mut Client) -> usize {
        client.row("SELECT state_bytes FROM weir.views WHERE name = 'totals'").parse().unwrap()
    }

    fn write_commit(&mut self, data: &mut Vec<u8>) {
        data.clear();
        data.put_slice(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0");
        let mut digits = itoa::Buffer::new();
        for row in self.rows..self.rows + COMMIT_ROWS {
            let newest = row / 2;
            let page = if row % 2 == 0 { newest } else { ((newest + 1) as f64).powf(self.random.random()) as u64 - 1 };
            let load_us = self.random.random_range(0..1_000_000);
            self.total_us += load_us;
            self.first_page_visits += u64::from(page == 0);
            // Scrambled, so that neither new pages nor hot ones are neighbours.
            let item = digits.format(page.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            data.put_i16(2);
            data.put_i32((SITE.len() + item.len()) as i32);
            data.put_slice(SITE.as_bytes());
            data.put_slice(item.as_bytes());
            data.put_i32(8);
            data.put_i64(load_us);
        }
        data.put_i16(-1);
        self.rows += COMMIT_ROWS;
    }

    /// Reads the hottest page by its key, and checks it.
    pub fn look_up(&self, client: &mut Client) {
        let visits = client.row(&format!("SELECT visits FROM totals WHERE page = '{SITE}0'"));
        assert_eq!(visits, self.first_page_visits.to_string());
    }

    /// Reads the whole view, and checks it.
    pub fn check(&self, client: &mut Client) {
        let found = client.row("SELECT count(*), sum(visits), sum(total_us) FROM totals WHERE page LIKE 'https:%'");
        assert_eq!(found, format!("{}|{}|{}", self.rows / 2, self.rows, self.total_us));
    }
}
