//! A progress bar for each table that is being copied.

use std::collections::HashMap;
use std::sync::Arc;

use acequia_sdk::CopyProgress;
use acequia_worker::OnProgress;
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

const STEPS: u64 = 10_000;
const LAYOUT: &str = "{prefix} {wide_bar:.cyan/blue} {percent:>3}% {msg}, {eta} left";

pub(crate) fn bars(area: MultiProgress) -> Option<OnProgress> {
    if area.is_hidden() {
        return None;
    }
    let style = ProgressStyle::with_template(LAYOUT).expect("the layout is valid");
    let shown = Mutex::new(HashMap::<String, ProgressBar>::new());
    Some(Arc::new(move |connector: &str, progress: &CopyProgress| {
        let title = format!("{connector}: copying {}", progress.name.escape_debug());
        let position = (progress.share * STEPS as f64) as u64;
        let mut shown = shown.lock();
        // Tables that wait for their turn get no bar, or a large schema would fill the screen.
        if progress.share >= 1.0 || progress.rows == 0 {
            shown.remove(&title);
            return;
        }
        let bar = shown.entry(title).or_insert_with_key(|title| {
            let bar =
                ProgressBar::hidden().with_style(style.clone()).with_prefix(title.clone()).with_position(position);
            bar.set_length(STEPS);
            // What an earlier run copied says nothing of this one's speed.
            bar.reset_eta();
            area.add(bar.with_finish(ProgressFinish::AndClear))
        });
        bar.set_position(position);
        bar.set_message(format!("{} rows", HumanCount(progress.rows)));
    }))
}
