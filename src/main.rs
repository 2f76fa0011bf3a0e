//! The `weir` command: flags, start-up and an orderly stop.

mod demo;
mod memory;
mod tools;

use std::io::{IsTerminal, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use clap::{Args, CommandFactory, Parser, Subcommand};
use futures::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;
use weir::connectors::Connectors;
use weir::console::{self, Access, Opening};
use weir::coordinator::{Config, Database};
use weir::error::{Error, Result, SqlState};
use weir::ports::{CONNECTIONS_MAX, Terms, Tls};

const DEFAULT_DATA: &str = "./weir-data";
const WORKERS_MAX: i64 = 256;
/// The HTTP port takes this share of the connections that the other does.
const HTTP_SHARE: usize = 10;
const HTTP_CONNECTIONS_MIN: usize = 10;
/// Room to plan the deepest statement that the parser allows. Pages are only used once touched.
const STACK_BYTES: usize = 64 << 20;

/// A SQL streaming database that speaks the PostgreSQL protocol.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Flags),
    /// Run a server with generated traffic and a few live views
    Demo(Flags),
    #[command(flatten)]
    Tool(tools::Tool),
    /// Print the script that completes weir's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(after_help = "Set WEIR_PASSWORD to have the user weir log in by SCRAM; an address other than loopback \
                        needs it.\nSet WEIR_LOG, as in WEIR_LOG=debug, to choose what is logged.")]
struct Flags {
    /// Where the data is kept [default: ./weir-data; for the demo, a temporary directory]
    #[arg(long, env = "WEIR_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where psql and drivers connect; port 0 takes a free one
    #[arg(long, env = "WEIR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:5480", value_parser = address)]
    listen: SocketAddr,
    /// Where the console, the HTTP API, /metrics and the health checks are
    #[arg(long, env = "WEIR_HTTP", value_name = "ADDR|off", default_value = "127.0.0.1:5481", value_parser = http)]
    http: Http,
    /// A name that HTTP clients may call the server by, beside localhost and its address
    #[arg(long, env = "WEIR_HTTP_HOST", value_name = "NAME", value_delimiter = ',')]
    http_host: Vec<String>,
    /// The certificate for TLS on both ports, followed by its chain, as PEM
    #[arg(long, env = "WEIR_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, env = "WEIR_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Refuse clients that do not use TLS
    #[arg(long, env = "WEIR_REQUIRE_TLS", value_parser = clap::builder::BoolishValueParser::new())]
    require_tls: bool,
    /// Connections at a time; the HTTP port takes a tenth as many again [default: 10000, if so many files can be open]
    #[arg(long, env = "WEIR_MAX_CONNECTIONS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: Option<u32>,
    /// Threads that maintain views [default: one for each core]
    #[arg(long, env = "WEIR_WORKERS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=WORKERS_MAX))]
    workers: Option<u16>,
    /// Memory to stay within, such as 4GiB [default: 70% of what the process may use]
    #[arg(long, env = "WEIR_MEMORY_LIMIT", value_name = "SIZE", value_parser = memory_limit)]
    memory_limit: Option<u64>,
    /// A directory for the files that SQL may name, made if it is missing [default: DATA/files]
    #[arg(long, env = "WEIR_FILES", value_name = "DIR", value_delimiter = ':')]
    files: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
struct Http(Option<SocketAddr>);

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|error| format!("{error}; write HOST:PORT, as in 127.0.0.1:5480"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

fn http(text: &str) -> Result<Http, String> {
    (text != "off").then(|| address(text)).transpose().map(Http)
}

fn memory_limit(text: &str) -> Result<u64, String> {
    match text.parse::<ByteSize>()? {
        size if size < ByteSize::mb(1) => Err("it must be at least 1MB; give a unit, as in 512MB".into()),
        size => Ok(size.as_u64()),
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let filter = EnvFilter::try_from_env("WEIR_LOG").unwrap_or_else(|_| EnvFilter::new("warn,weir=info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    logs.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();

    let outcome = match cli.command {
        Command::Serve(flags) => run(&flags, false),
        Command::Demo(flags) => run(&flags, true),
        Command::Tool(tool) => tools::run(tool),
        Command::Completions { shell } => print_completions(shell),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    for (label, text) in [("detail", &error.detail), ("hint", &error.hint)] {
        text.iter().for_each(|text| eprintln!("{label}: {text}"));
    }
    ExitCode::FAILURE
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // It would panic if it wrote to a closed pipe itself.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
    std::io::stdout().write_all(&script).map_err(|error| failed("print the script", error))
}

fn run(flags: &Flags, is_demo: bool) -> Result<()> {
    let password = password(flags)?;
    let [terms, http_terms] = terms(flags)?;

    let temporary = (is_demo && flags.data.is_none()).then(|| tempfile::TempDir::with_prefix("weir-demo-"));
    let temporary = temporary.transpose().map_err(|error| failed("make a temporary directory", error))?;
    let data = temporary.as_ref().map(|directory| directory.path().to_owned()).or(flags.data.clone());
    let data = data.unwrap_or_else(|| DEFAULT_DATA.into());
    let files = if flags.files.is_empty() { vec![data.join("files")] } else { flags.files.clone() };
    if flags.files.is_empty() {
        // All that it writes is then in the data directory, the files of sinks and of libraries too.
        rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    }
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let workers = flags.workers.map_or(cores.min(WORKERS_MAX as usize), usize::from);
    let memory_limit_bytes = flags.memory_limit.unwrap_or_else(memory::default_limit_bytes);
    memory::fit_allocator_to(memory_limit_bytes);

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().thread_name("weir-session").thread_stack_size(STACK_BYTES).build();
    let runtime = runtime.map_err(|error| failed("start threads", error))?;
    let _within_runtime = runtime.enter();

    // The HTTP port comes first, so that a long recovery is not taken for a hang.
    let (opening, shutdown) = (Opening::default(), CancellationToken::new());
    let http = runtime.block_on(start_http(flags, http_terms, &opening, password.clone(), shutdown.clone()))?;

    tracing::info!(workers, memory_limit = %ByteSize(memory_limit_bytes), "opening {}", data.display());
    let connectors = Connectors::new(files.clone());
    let database = Database::open(Config { data, workers, memory_limit_bytes, connectors })?;
    let served = make_directories(&files).and_then(|()| {
        runtime.block_on(async {
            on_signal(shutdown.clone()).map_err(|error| failed("handle signals", error))?;
            let (listener, address) = bind(flags.listen, "Choose another address with --listen.").await?;
            let traffic = is_demo.then(|| demo::start(&database, address, http, shutdown.clone()));
            let traffic = OptionFuture::from(traffic).await.transpose()?;
            opening.get_or_init(|| database.clone());
            tracing::info!("listening on {address}");
            weir::wire::serve(listener, terms, database.clone(), password.as_deref(), shutdown).await?;
            OptionFuture::from(traffic).await.transpose().map(drop).map_err(Error::internal)
        })
    });
    let closed = database.close();
    served.and(closed).inspect(|()| tracing::info!("stopped"))
}

/// Gives the URL, unless the port is off.
async fn start_http(
    flags: &Flags,
    terms: Terms,
    database: &Opening,
    password: Option<String>,
    shutdown: CancellationToken,
) -> Result<Option<String>> {
    let Http(Some(address)) = flags.http else { return Ok(None) };
    let (listener, address) = bind(address, "Choose another address with --http, or use --http off.").await?;
    let url = format!("{}://{address}/", if terms.tls.is_some() { "https" } else { "http" });
    tracing::info!("the console is at {url}");
    let access = Access { password, hosts: flags.http_host.clone() };
    tokio::spawn(shutdown.run_until_cancelled_owned(console::serve(listener, terms, database.clone(), access)));
    Ok(Some(url))
}

async fn bind(address: SocketAddr, hint: &str) -> Result<(TcpListener, SocketAddr)> {
    let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = bound.map_err(|error| failed(format!("listen on {address}"), error).with_hint(hint))?;
    Ok((listener, address))
}

/// Has SIGTERM or Ctrl-C cancel `trigger`. A second signal ends the process at once, which loses nothing but time.
fn on_signal(trigger: CancellationToken) -> std::io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if trigger.is_cancelled() {
                tracing::warn!("stopping without a checkpoint; the next start will replay the log");
                std::process::exit(1);
            }
            tracing::info!("stopping");
            trigger.cancel();
        }
    });
    Ok(())
}

/// It has no flag, as other users can see a process's arguments.
fn password(flags: &Flags) -> Result<Option<String>> {
    let refused = |message: String| Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
    if let Some(password) = std::env::var_os("WEIR_PASSWORD").filter(|password| !password.is_empty()) {
        return password.into_string().map(Some).map_err(|_| refused("WEIR_PASSWORD is not valid UTF-8".into()));
    }
    let mut addresses = std::iter::once(flags.listen).chain(flags.http.0);
    match addresses.find(|address| !address.ip().to_canonical().is_loopback()) {
        Some(address) => Err(refused(format!("refusing to listen on {address} without a password"))
            .with_hint("Set WEIR_PASSWORD, or listen on a loopback address such as 127.0.0.1.")),
        None => Ok(None),
    }
}

fn make_directories(directories: &[PathBuf]) -> Result<()> {
    directories.iter().try_for_each(|directory| {
        let what = format!("use \"{}\" as a directory for files", directory.display());
        std::fs::create_dir_all(directory)
            .map_err(|error| failed(what, error).with_hint("Choose another with --files."))
    })
}

/// Those of the PostgreSQL port, and of the HTTP port.
fn terms(flags: &Flags) -> Result<[Terms; 2]> {
    let refused = |message: String, hint| Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint(hint));
    let files = flags.tls_cert.as_ref().zip(flags.tls_key.as_ref());
    let tls = files.map(|(certificate, key)| Tls::load(certificate, key, flags.require_tls)).transpose()?;
    if flags.require_tls && tls.is_none() {
        return refused("TLS is required, but there is no certificate".into(), "Give --tls-cert and --tls-key.");
    }
    let both = |count: usize| {
        [count, (count / HTTP_SHARE).max(HTTP_CONNECTIONS_MIN)]
            .map(|connections_max| Terms { tls: tls.clone(), connections_max })
    };
    // Connections must not leave the log no file to write to.
    let files_max = raise_open_file_limit();
    let fits = |count: &usize| both(*count).iter().map(Terms::files_max).sum::<usize>() <= files_max / 4 * 3;
    let wanted = flags.max_connections.map_or(CONNECTIONS_MAX, |count| count as usize);
    if fits(&wanted) {
        return Ok(both(wanted));
    }
    let message = format!("{wanted} connections need more than the {files_max} files that may be open");
    if flags.max_connections.is_some() {
        return refused(message, "Raise that limit, as with ulimit -Hn or systemd's LimitNOFILE.");
    }
    let count = (1..wanted).rfind(fits).unwrap_or(1);
    tracing::warn!("{message}, so {count} are taken");
    Ok(both(count))
}

/// Gives the limit.
fn raise_open_file_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("could not raise the limit on open files: {error}");
    }
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize)
}

fn failed(to_do: impl std::fmt::Display, error: std::io::Error) -> Error {
    Error::new(SqlState::IO_ERROR, format!("could not {to_do}: {error}"))
}
