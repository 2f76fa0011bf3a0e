//! The `weir` command: flags, start-up and an orderly stop.

mod demo;
mod membership;
mod memory;
mod tools;

use std::io::{IsTerminal, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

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
use weir::coordinator::{Config, Database, NodeConfig, serve_node};
use weir::error::{Error, Result, SqlState};
use weir::ports::{CONNECTIONS_MAX, Terms, Tls};
use weir::storage::{FileSystem, LocalDisk, Share, directory_of};

use self::membership::{ClusterFlags, Node, stay_if_lost};

const DEFAULT_DATA: &str = "./weir-data";
const LISTEN_HINT: &str = "Choose another address with --listen.";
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
                        needs it.\nSet WEIR_CLUSTER_SECRET to the same text on all the nodes of a cluster.\n\
                        Set WEIR_LOG, as in WEIR_LOG=debug, to choose what is logged.")]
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
    #[command(flatten)]
    cluster: ClusterFlags,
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
    let mut node = Node::new(&flags.cluster, flags.listen, flags.http.0)?;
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

    let (connectors, shutdown) = (Connectors::new(files.clone()), CancellationToken::new());
    let stop_at_a_signal = || on_signal(shutdown.clone()).map_err(|error| failed("handle signals", error));
    if let Some(node) = node.take_if(|node| node.number() > 0) {
        stop_at_a_signal().and_then(|()| node.start_over_at_a_loss(shutdown.clone()))?;
        let share = Share::open(Arc::new(node.claim(&data)?), directory_of(&data, node.number()))?;
        serve_node(NodeConfig { share, workers: flags.workers.map(usize::from), memory_limit_bytes, connectors });
        node.join(&shutdown, &drop)?;
        runtime.block_on(shutdown.cancelled());
        stay_if_lost();
        return Ok(());
    }

    // The HTTP port comes first, so that a long recovery is not taken for a hang.
    let (password, opening) = (password(flags)?, Opening::default());
    let http = node.as_ref().map_or(flags.http.0, |node| node.run.http);
    let http = runtime.block_on(start_http(flags, (http, http_terms), &opening, password.clone(), shutdown.clone()))?;
    let (disk, early): (Arc<dyn FileSystem>, _) = match node {
        None => (Arc::new(LocalDisk), None),
        Some(mut node) => {
            let (listener, address) = runtime.block_on(bind(node.run.listen, LISTEN_HINT))?;
            (node.run.listen, node.run.http) = (address, http.as_ref().map(|(_, address)| *address));
            stop_at_a_signal().and_then(|()| node.start_over_at_a_loss(shutdown.clone()))?;
            (Arc::new(node.claim(&data)?), Some((join(node, listener, &terms, &shutdown)?, address)))
        }
    };

    tracing::info!(workers, memory_limit = %ByteSize(memory_limit_bytes), "opening {}", data.display());
    let database = Database::open_on(disk, Config { data, workers, memory_limit_bytes, connectors })?;
    let served = make_directories(&files).and_then(|()| {
        runtime.block_on(async {
            let (listener, address) = match early {
                Some(bound) => bound,
                None => stop_at_a_signal().map(|()| bind(flags.listen, LISTEN_HINT))?.await?,
            };
            let traffic = is_demo.then(|| demo::start(&database, address, http.map(|(url, _)| url), shutdown.clone()));
            let traffic = OptionFuture::from(traffic).await.transpose()?;
            opening.get_or_init(|| database.clone());
            tracing::info!("listening on {address}");
            weir::wire::serve(listener, terms, database.clone(), password.as_deref(), shutdown.clone()).await?;
            OptionFuture::from(traffic).await.transpose().map(drop).map_err(Error::internal)
        })
    });
    stay_if_lost();
    let closed = database.close();
    served.and(closed).inspect(|()| tracing::info!("stopped"))
}

/// Waits for the other nodes, and meanwhile tells clients so.
fn join(node: Node, listener: TcpListener, terms: &Terms, shutdown: &CancellationToken) -> Result<TcpListener> {
    let twins =
        listener.into_std().and_then(|it| Ok([TcpListener::from_std(it.try_clone()?)?, TcpListener::from_std(it)?]));
    let [meanwhile, listener] = twins.map_err(|error| failed("listen", error))?;
    let (why, told) =
        tokio::sync::watch::channel(Error::new(SqlState::CANNOT_CONNECT_NOW, "the server is starting up"));
    let turning_away = tokio::spawn(weir::wire::turn_away(meanwhile, terms.clone(), told));
    node.join(shutdown, &|reason| drop(why.send_replace(reason)))?;
    turning_away.abort();
    let _ = futures::executor::block_on(turning_away);
    Ok(listener)
}

/// Gives the URL and the address, unless the port is off.
async fn start_http(
    flags: &Flags,
    (address, terms): (Option<SocketAddr>, Terms),
    database: &Opening,
    password: Option<String>,
    shutdown: CancellationToken,
) -> Result<Option<(String, SocketAddr)>> {
    let Some(address) = address else { return Ok(None) };
    let (listener, address) = bind(address, "Choose another address with --http, or use --http off.").await?;
    let url = format!("{}://{address}/", if terms.tls.is_some() { "https" } else { "http" });
    tracing::info!("the console is at {url}");
    let access = Access { password, hosts: flags.http_host.clone() };
    tokio::spawn(shutdown.run_until_cancelled_owned(console::serve(listener, terms, database.clone(), access)));
    Ok(Some((url, address)))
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
