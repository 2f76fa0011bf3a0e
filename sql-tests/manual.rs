//! Runs the examples of the manual, each page on a server of its own, and checks its links.
//!
//! | Block | |
//! |---|---|
//! | `sql` | is sent, in order; so is a comment `<!-- given … -->`, which makes what the examples take for granted |
//! | `text`, right after one | is its last result, as psql prints it |
//! | `sql live` | its last statement is a subscription, which is cancelled at its first row |
//! | `sql elsewhere` | needs another system, and is only parsed |
//! | any other, such as `sql syntax` | is left alone |

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::Server;

#[path = "../examples/embed.rs"]
mod embed;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn cells(line: &str) -> String {
    line.split('|').map(str::trim).collect::<Vec<_>>().join("|")
}

fn read(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let files = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

fn run_page(page: &str) {
    let page = Regex::new(r"(?s)<!-- given\s(.*?)-->").unwrap().replace_all(page, "```sql\n$1```");
    let server = Server::start();
    let (mut client, mut shown) = (server.connect(), None);
    for (language, block) in page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()) {
        let mut statements = Vec::from_iter(block.trim_end().split_inclusive(";\n"));
        match (language, shown.take()) {
            ("sql" | "sql live", _) => {
                let subscription = statements.pop_if(|_| language == "sql live");
                for statement in statements {
                    let reply = client.run(statement);
                    let header = Vec::from_iter(reply.columns.iter().map(|(name, _)| name.as_str())).join("|");
                    shown = Some([vec![header], reply.lines()].concat());
                }
                if let Some(subscription) = subscription {
                    client.send_query(subscription);
                    assert_eq!(client.reply_until("DZ").rows.len(), 1, "{subscription}");
                    client.cancel();
                    (_, shown) = (client.reply(), None);
                }
            }
            ("sql elsewhere", _) => drop(weir::sql::parse(block).unwrap()),
            ("text", Some(shown)) => {
                assert_eq!(shown, Vec::from_iter(block.lines().filter(|line| !line.starts_with("--")).map(cells)));
            }
            _ => {}
        }
    }
}

#[test]
fn the_sql_of_every_page_runs() {
    let mut pages = [pages(), vec![root().join("README.md")]].concat();
    pages.retain(|page| read(page).contains("```sql"));
    assert!(pages.len() > 20);
    let failed =
        Vec::from_iter(pages.iter().filter(|page| std::panic::catch_unwind(|| run_page(&read(page))).is_err()));
    assert!(failed.is_empty(), "{failed:?}");
}

#[test]
fn the_program_that_embeds_the_engine_runs() {
    embed::main().unwrap();
}

/// As GitHub makes them from headings.
fn anchors(page: &str) -> impl Iterator<Item = String> {
    page.lines().filter(|line| line.starts_with('#')).map(|heading| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    })
}

#[test]
fn every_link_leads_somewhere_and_the_index_has_every_page() {
    let pages = pages();
    let (index, link) = (read(&root().join("docs/README.md")), Regex::new(r"\]\(([^:#)]*)(?:#([^)]*))?\)").unwrap());
    let names = pages.iter().map(|page| page.file_name().unwrap().to_str().unwrap());
    let mut wrong = Vec::from_iter(
        names
            .filter(|it| *it != "README.md" && !index.contains(&format!("({it})")))
            .map(|it| format!("{it} is not listed")),
    );
    for page in pages.iter().chain(&[root().join("README.md"), root().join("CHANGELOG.md")]) {
        for found in link.captures_iter(&read(page)) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |anchor: regex::Match| anchors(&read(&target)).any(|it| it == anchor.as_str());
            if !(target.exists() && found.get(2).is_none_or(has)) {
                wrong.push(format!("{} has {}", page.display(), &found[0]));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}
