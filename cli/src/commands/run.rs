//! `landfall run`: here, as a dry run, or as a sweep of a deployed stack.

use landfall_aws::{Stack, Tally};
use landfall_domain::release::PresentRequest;
use landfall_domain::{Error, Result};
use landfall_ingest::Settle;
use landfall_overview::BatchLine;
use landfall_pipeline::{Loaded, Preview, Run};
use serde_json::{Value, json};

use crate::progress::Bar;
use crate::summary::{describe_landing, describe_release, some_of};
use crate::terminal::{count, print_json, print_lines, printable};
use crate::workspace::Workspace;
use crate::{Status, summary};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Build only these models: name, name+ (with what depends on it) or +name (with what it depends on)
    #[arg(long, short, value_name = "MODEL", num_args = 1..)]
    select: Vec<String>,
    /// Say what would be loaded and built, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also print the outcome as JSON, on standard output
    #[arg(long)]
    pub json: bool,
}

pub fn run(workspace: &Workspace, options: Options) -> Result<Status> {
    if let Some(stack) = &workspace.stack {
        return sweep(stack, &options);
    }
    let mut project = workspace.project()?;
    let models = landfall_pipeline::check(&project)?;
    if options.dry_run {
        let preview = landfall_pipeline::preview(&workspace.root, &project, &models, options.select)?;
        return print_preview(&preview, options.json).map(|()| Status::Done);
    }
    let request = PresentRequest { select: options.select, ..PresentRequest::default() };
    let run = workspace.lock()?.run(&mut project, &models, &request, Settle::default(), &Bar::new())?;
    summary::print(&run);
    let status = summary::status(&run);
    if options.json {
        print_json(&as_json(run, status))?;
    } else {
        // The process is about to end, which frees thousands of batches at once.
        std::mem::forget(run);
    }
    Ok(status)
}

fn as_json(run: Run, status: Status) -> Value {
    let source = |loaded: Loaded| {
        json!({
            "source": loaded.source,
            "rows": loaded.rows,
            "rows_replaced": loaded.rows_replaced,
            "batches": loaded.batches.into_iter().map(BatchLine::from).collect::<Vec<_>>(),
            "error": loaded.failure.map(|error| error.message),
        })
    };
    json!({
        "status": status,
        "sources": run.sources.into_iter().map(source).collect::<Vec<_>>(),
        "landing": {"unmatched": run.scan.unmatched, "deferred": run.scan.deferred, "unreadable": run.scan.unreadable},
        "release": run.release,
    })
}

fn print_preview(preview: &Preview, as_json: bool) -> Result<()> {
    let Preview { landing, restaged, unfinished, release } = preview;
    if as_json {
        return print_json(
            &json!({"landing": landing, "restaged": restaged, "unfinished": unfinished, "release": release}),
        );
    }
    let load = |new: &landfall_ingest::NewFile| {
        format!("would load {} into {} ({})", printable(&new.file), new.source, indicatif::DecimalBytes(new.bytes))
    };
    let mut lines = describe_landing(&landing.unmatched, &landing.unreadable);
    lines.extend(some_of(&landing.new, load, "to load"));
    lines.extend(restaged.iter().map(|source| format!("would read {source} again, since its settings have changed")));
    lines.extend(unfinished.iter().map(|source| format!("would finish loading {source}")));
    lines.extend(describe_release(release));
    print_lines(&if lines.is_empty() { "nothing to do".to_owned() } else { lines.join("\n") })
}

fn sweep(stack: &Stack, options: &Options) -> Result<Status> {
    if options.dry_run || !options.select.is_empty() {
        return Err(Error::settings("--select and --dry-run work on a project's own lake, not with --stack"));
    }
    let tally = Bar::during("sweeping the stack", || stack.sweep(true))?;
    let status = if tally.failed > 0 || tally.held_back.is_some() {
        Status::Failed
    } else if tally.rejected + tally.rows_quarantined + tally.unreadable > 0 {
        Status::SetAside
    } else {
        Status::Done
    };
    summary::tell(&describe_sweep(&tally));
    if options.json {
        print_json(&json!({"status": status, "sweep": tally}))?;
    }
    Ok(status)
}

fn describe_sweep(tally: &Tally) -> Vec<String> {
    let files = |number| count(number, "file", "files");
    let mut lines = describe_landing(&tally.unmatched_files, &[]);
    lines.extend(tally.unreadable_files.iter().map(|cause| format!("warning: {}", printable(cause))));
    let unnamed = (tally.unmatched + tally.unreadable).saturating_sub(lines.len() as u64);
    lines.extend((unnamed > 0).then(|| format!("  and {} more that could not be loaded", files(unnamed))));
    if tally.batches > 0 {
        let rows = count(tally.rows_staged, "row", "rows");
        lines.push(format!("read {}, and staged {rows}", files(tally.batches)));
    }
    if tally.rejected + tally.rows_quarantined > 0 {
        let (rejected, rows) = (files(tally.rejected), count(tally.rows_quarantined, "row", "rows"));
        lines.push(format!("warning: rejected {rejected}, and quarantined {rows}. `landfall status` says why"));
    }
    if tally.failed > 0 {
        let loads = count(tally.failed, "load", "loads");
        lines.push(format!("error: {loads} failed, and the next sweep tries again. `landfall status` says why"));
    }
    lines.extend(tally.release.map(|release| format!("published release {release}")));
    lines.extend(tally.held_back.iter().map(|hold| format!("error: {hold}")));
    lines
}
