//! Inspects watched keys for the engine, and tells subscribers of those that it deletes.

use super::Context;
use super::delete::Deletes;
use crate::cache::late_writes::{self, LARGEST_VALUE};
use crate::engine::{Inspection, Refusals};
use crate::error::Result;
use crate::model::{Finding, Held, Verdict};
use crate::rules::Invalidation;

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
    let is_set =
        |inspection: &Inspection| inspection.key.field.is_some() && settings.rules[inspection.rule].lists_keys();
    let compared: Vec<_> = inspections.iter().filter(|it| !is_protected(it) && !is_set(it)).collect();
    let mut answers = late_writes::inspect(&context.cache, &settings.rules, &compared, largest).await?.into_iter();
    let mut findings = Vec::new();
    let mut deletes = Deletes::new(context);
    for inspection in inspections {
        let finding = if is_protected(inspection) {
            Finding::kept(Held::Exempt)
        } else if is_set(inspection) {
            // What a set lists by the end of its watch cannot be shown to be new.
            if matches!(inspection.verdict, Verdict::KeepOnly(_)) {
                deletes.add(inspection.rule, Invalidation::DeleteMembers { key: &inspection.key.key });
            }
            Finding::kept(if context.cache.is_whole() { Held::Incomparable } else { Held::Unknown })
        } else {
            answers.next().unwrap_or(Finding::kept(Held::Exempt))
        };
        if finding.is_deleted {
            context.counters.late_writes.inc();
            deletes.publish(inspection.rule, &inspection.key.key);
        }
        findings.push(finding);
    }
    // A channel that is refused is reported with the rule's own deletes.
    let deleted = deletes.send_and_count(&mut Refusals::new()).await?;
    context.counters.late_writes.inc_by(deleted.listed as u64);
    Ok(findings)
}
