//! Inspects watched keys for the engine, and tells subscribers of those that it deletes.

use super::Context;
use super::delete::Deletes;
use crate::cache::late_writes::{self, LARGEST_VALUE};
use crate::engine::{Inspection, Refusals};
use crate::error::Result;
use crate::model::{Finding, Held};

/// The most bytes that Redis hashes ahead of a batch's deletes, which takes about a millisecond.
const MOST_READ_FIRST: usize = 1 << 20;

pub async fn inspect(context: &Context, inspections: &[Inspection]) -> Result<Vec<Finding>> {
    inspect_up_to(LARGEST_VALUE, context, inspections).await
}

/// What the keys hold just before their deletes.
pub(super) async fn read_first(context: &Context, inspections: &[Inspection]) -> Result<Vec<Held>> {
    let largest = LARGEST_VALUE.min(MOST_READ_FIRST / inspections.len().max(1));
    Ok(inspect_up_to(largest, context, inspections).await?.iter().map(|finding| finding.held).collect())
}

async fn inspect_up_to(largest: usize, context: &Context, inspections: &[Inspection]) -> Result<Vec<Finding>> {
    let settings = &context.settings;
    let is_protected = |inspection: &Inspection| settings.protect.matches(&inspection.key.key);
    let unprotected: Vec<_> = inspections.iter().filter(|inspection| !is_protected(inspection)).collect();
    let mut answers = late_writes::inspect(&context.cache, &settings.rules, &unprotected, largest).await?.into_iter();
    let mut findings = Vec::new();
    let mut deletes = Deletes::new(context);
    for inspection in inspections {
        let answer = if is_protected(inspection) { None } else { answers.next() };
        let finding = answer.unwrap_or(Finding::kept(Held::Exempt));
        if finding.is_deleted {
            context.counters.late_writes.inc();
            deletes.publish(inspection.rule, &inspection.key.key);
        }
        findings.push(finding);
    }
    // A channel that is refused is reported with the rule's own deletes.
    deletes.send(&mut Refusals::new()).await?;
    Ok(findings)
}
