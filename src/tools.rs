//! The commands that run no server: `backup`, `restore`, `check` and `dump`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Subcommand};
use tokio::runtime::Handle;
use weir::backup::{self, Checked, Listing, Login, Place, Plan, Server, Taken};
use weir::connectors::MASK;
use weir::error::{Error, Result, SqlState};

use crate::{DEFAULT_DATA, failed};

const STORE_PREFIX: &str = "WEIR_STORE_";
const STORE_HELP: &str = "Give an object store's options as variables, such as WEIR_STORE_ACCESS_KEY_ID, \
                          WEIR_STORE_SECRET_ACCESS_KEY, WEIR_STORE_REGION and WEIR_STORE_ENDPOINT.";
const BACKUP_NICENESS: i32 = 19;

#[derive(Subcommand)]
pub enum Tool {
    /// Copy a running server to a directory or an object store, sending only what is not there yet
    #[command(after_help = STORE_HELP)]
    Backup {
        /// A directory, or s3://bucket/prefix, gs://bucket/prefix or az://container/prefix
        place: String,
        #[command(flatten)]
        connection: Connection,
        /// Afterwards, remove all but the newest N backups [default: keep all]
        #[arg(long, value_name = "N")]
        keep: Option<NonZeroUsize>,
        /// Send everything, also what is there already
        #[arg(long)]
        full: bool,
        /// The most to send in a second; 0 is no limit
        #[arg(long, value_name = "SIZE", default_value = "100MB")]
        max_rate: ByteSize,
        /// Only list the backups that are there
        #[arg(long, conflicts_with_all = ["keep", "full", "max_rate", "ssl_ca"])]
        list: bool,
    },
    /// Make a data directory of a backup
    #[command(after_help = STORE_HELP)]
    Restore {
        /// Where the backups are
        place: String,
        /// The directory to make
        #[arg(long, env = "WEIR_DATA", value_name = "DIR", default_value = DEFAULT_DATA)]
        data: PathBuf,
        /// Which backup [default: the newest]
        #[arg(long, value_name = "NAME")]
        backup: Option<String>,
        /// Pause the sources and stop the sinks, for a copy that runs beside the original
        #[arg(long)]
        isolated: bool,
    },
    /// Verify every checksum of backups, or of a data directory that no server has open
    #[command(after_help = STORE_HELP)]
    Check {
        /// Where the backups are
        place: Option<String>,
        /// Which backup [default: all]
        #[arg(long, value_name = "NAME", requires = "place")]
        backup: Option<String>,
        /// The data directory, if no place is given [default: WEIR_DATA, or ./weir-data]
        #[arg(long, value_name = "DIR", conflicts_with = "place")]
        data: Option<PathBuf>,
    },
    /// Print a running server's definitions as SQL that makes them again
    Dump(Connection),
}

#[derive(Args)]
pub struct Connection {
    /// HOST:PORT, or postgres://user@host:port[?sslmode=verify-full]; the password is WEIR_PASSWORD
    #[arg(long, env = "WEIR_SERVER", value_name = "ADDR", default_value = "127.0.0.1:5480", hide_env_values = true)]
    server: String,
    /// The authorities to trust with verify-full, as PEM [default: Mozilla's]
    #[arg(long, value_name = "FILE")]
    ssl_ca: Option<PathBuf>,
}

impl Connection {
    fn open(self, runtime: &Handle) -> Result<Server> {
        let Self { server, ssl_ca } = self;
        Server::connect(Login { server, password: std::env::var("WEIR_PASSWORD").ok(), ssl_ca }, runtime)
    }
}

/// Its options have no flags, as other users can see a process's arguments.
fn open_place(path: &str, runtime: &Handle) -> Result<Place> {
    let option = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.to_str()?.strip_prefix(STORE_PREFIX)?.to_lowercase(), value.to_string_lossy().into_owned()))
    };
    Place::new(path, std::env::vars_os().filter_map(option).collect(), runtime).map_err(|it| it.with_detail(STORE_HELP))
}

fn say(line: impl std::fmt::Display) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").map_err(|error| failed("print", error))
}

fn shown(bytes: u64) -> impl std::fmt::Display {
    ByteSize(bytes).display().si()
}

pub fn run(tool: Tool) -> Result<()> {
    // Before any thread starts, as each gets it from its parent.
    if matches!(tool, Tool::Backup { .. }) {
        _ = rustix::process::setpriority_process(None, BACKUP_NICENESS);
    }
    let runtime = tokio::runtime::Runtime::new().map_err(|error| failed("start threads", error))?;
    let runtime = runtime.handle();
    match tool {
        Tool::Backup { place, list: true, .. } => {
            let place = open_place(&place, runtime)?;
            Listing::names(&place)?.iter().try_for_each(|name| {
                let listing = Listing::read(&place, name)?;
                say(format_args!("{name}  position {}  {}", listing.position, shown(listing.size())))
            })
        }
        Tool::Backup { place, connection, keep, full, max_rate, .. } => {
            let (place, plan) = (open_place(&place, runtime)?, Plan { is_full: full, keep, rate: max_rate.as_u64() });
            let Taken { listing, sent_bytes, freed_bytes } = backup::take(&connection.open(runtime)?, &place, &plan)?;
            let [size, sent, freed] = [listing.size(), sent_bytes, freed_bytes].map(shown);
            say(format_args!("{}  position {}  {size}, sent {sent}, freed {freed}", listing.name, listing.position))
        }
        Tool::Restore { place, data, backup, isolated } => {
            let place = open_place(&place, runtime)?;
            let name = Listing::chosen(&place, backup.as_deref())?.pop().unwrap_or_default();
            let listing = Listing::read(&place, &name)?;
            let next = backup::restore(&place, &listing, &data, isolated)?;
            say(format_args!("restored {name}, of position {}; positions go on from {next}", listing.position))
        }
        Tool::Check { place: Some(place), backup, .. } => {
            let place = open_place(&place, runtime)?;
            let names = Listing::chosen(&place, backup.as_deref())?;
            report(names.iter().cloned().zip(backup::check_backups(&place, &names)))
        }
        Tool::Check { data, .. } => {
            let data = data.or(std::env::var_os("WEIR_DATA").map(PathBuf::from)).unwrap_or_else(|| DEFAULT_DATA.into());
            report(std::iter::once((data.display().to_string(), backup::check_data(&data)?)))
        }
        Tool::Dump(connection) => {
            let script = connection.open(runtime)?.dump()?;
            if script.iter().any(|statement| statement.contains(MASK)) {
                eprintln!("warning: secrets are shown as {MASK}; put their values in before you run the script");
            }
            say(script.join("\n\n"))
        }
    }
}

fn report(all: impl Iterator<Item = (String, Checked)>) -> Result<()> {
    let (mut count, mut hint) = (0, None);
    for (name, Checked { position, bytes, problems }) in all {
        if problems.is_empty() {
            say(format_args!("{name}: sound up to position {position}, with {} of rows and state", shown(bytes)))?;
        }
        problems.iter().try_for_each(|problem| say(format_args!("{name}: {problem}")))?;
        count += problems.len();
        hint = hint.or(problems.iter().find_map(|problem| problem.hint.clone()));
    }
    let error =
        Error::new(SqlState::DATA_CORRUPTED, format!("found {count} problem{}", if count == 1 { "" } else { "s" }));
    if count == 0 { Ok(()) } else { Err(hint.into_iter().fold(error, Error::with_hint)) }
}
