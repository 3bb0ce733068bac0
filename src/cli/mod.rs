//! The command line: arguments in, text or JSON out.

mod activator;
mod advise;
mod api;
mod check;
mod completions;
mod demo;
mod example_app;
mod import;
mod incidents;
mod inject;
mod knative;
mod log_queue;
mod logging;
mod output;
mod proxy;
mod replay;
mod run;
mod schema;
mod sidecar;
mod simulate;
mod simulation_args;
mod status;
mod tls;
mod tune;
mod unpack;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

use crate::autoscaler::settings::{Rule, redact_urls};

/// A request-driven autoscaler: Knative's desired scale and excess burst capacity, explained, as
/// Prometheus gauges.
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with:\n  burstscale demo\n\nExit codes: 0, 1 for a failure at run time, 2 for bad input."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Demo(demo::Args),
    Check(check::Args),
    Schema(schema::Args),
    Inject(inject::Args),
    Import(import::Args),
    Status(status::Args),
    Knative(knative::Args),
    Replay(replay::Args),
    Unpack(unpack::Args),
    Simulate(simulate::Args),
    Tune(tune::Args),
    Advise(advise::Args),
    Sidecar(sidecar::Args),
    Activator(activator::Args),
    ExampleApp(example_app::Args),
    Completions(completions::Args),
}

enum Exit {
    /// The user can mend it by changing an argument or a file.
    BadInput(anyhow::Error),
    Failure(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Exit {
    fn from(error: E) -> Self {
        Self::Failure(error.into())
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| without_credentials(error).exit());
    // The demo's table would be torn by routine logs.
    cli.logging.install(matches!(cli.command, Command::Demo(_)));
    let serves = matches!(
        cli.command,
        Command::Run(_)
            | Command::Demo(_)
            | Command::Sidecar(_)
            | Command::Activator(_)
            | Command::ExampleApp(_)
    );
    // Without a thread for the queue, lines go straight to stderr.
    let _flushes = serves.then(log_queue::start);
    let result = match cli.command {
        Command::Run(args) => run::run(&args),
        Command::Demo(args) => demo::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Schema(args) => schema::run(&args),
        Command::Inject(args) => inject::run(&args),
        Command::Import(args) => import::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Knative(args) => knative::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Unpack(args) => unpack::run(&args),
        Command::Simulate(args) => simulate::run(&args),
        Command::Tune(args) => tune::run(&args),
        Command::Advise(args) => advise::run(&args),
        Command::Sidecar(args) => sidecar::run(&args),
        Command::Activator(args) => activator::run(&args),
        Command::ExampleApp(args) => example_app::run(&args),
        Command::Completions(args) => completions::run(&args),
    };
    let (code, error) = match result {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Exit::BadInput(error)) => (2, error),
        Err(Exit::Failure(error)) => (1, error),
    };
    // Whoever reads our output, such as `head`, has had enough.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let mut stderr = log_queue::STDERR;
    let _ = stderr.write_all(format!("error: {error:#}\n").as_bytes());
    ExitCode::from(code)
}

/// clap's error quotes the argument that it refuses.
fn without_credentials(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg] {
        if let Some(ContextValue::String(text)) = error.get(kind) {
            error.insert(kind, ContextValue::String(redact_urls(text).into_owned()));
        }
    }
    error
}

/// A flag's value, checked by the rule for the same kind of value in a config.
fn parser<T>(rule: Rule<T>) -> impl Fn(&str) -> Result<T, String> + Clone {
    let Rule { allowed, parse } = rule;
    move |text| parse(text).ok_or_else(|| format!("expected {allowed}"))
}

/// Runs a command's main future.
fn block_on<E: Into<Exit>>(main: impl Future<Output = Result<(), E>>) -> Result<(), Exit> {
    // Scrapes have their own thread, so two are enough for the rest, on a machine of any size.
    block_on_threads(2, main)
}

fn block_on_threads<E: Into<Exit>>(
    threads: usize,
    main: impl Future<Output = Result<(), E>>,
) -> Result<(), Exit> {
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(main);
    // A DNS lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    result.map_err(Into::into)
}
