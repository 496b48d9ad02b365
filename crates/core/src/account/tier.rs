//! The rate card.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

/// The price of a destination's paid active rows in a month, from the tier below up to `up_to`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Tier {
    /// The tier's upper bound, in rows. `None` for the last tier.
    pub up_to: Option<u64>,
    /// The cost of a million rows, for `usage_cost`.
    pub cost_per_million: Option<Decimal>,
    /// The credits for a million rows, for `credits_used`. A month whose rows reach a tier without this rate has no
    /// credits in that table.
    pub credits_per_million: Option<Decimal>,
}

#[warn(missing_docs)]
impl Tier {
    /// Checks a rate card, lowest tier first.
    #[doc(hidden)]
    pub fn check(tiers: &[Self]) -> Result<(), String> {
        if let Some((last, lower)) = tiers.split_last() {
            let rising = lower.iter().all(|tier| tier.up_to.is_some()) && lower.is_sorted_by(|a, b| a.up_to < b.up_to);
            if !rising || last.up_to.is_some() {
                return Err("each tier needs a higher up_to than the one before, and the last none".to_owned());
            }
        }
        let has_cost = |tier: &Self| tier.cost_per_million.is_some();
        if let Some(position) = tiers.iter().position(|tier| !has_cost(tier)).filter(|_| tiers.iter().any(has_cost)) {
            let number = position + 1;
            return Err(format!(
                "tier {number} has no cost_per_million, though another has; give 0 if its rows are free"
            ));
        }
        for rate in tiers.iter().flat_map(|tier| [tier.cost_per_million, tier.credits_per_million]).flatten() {
            if rate.normalize().scale() > 6 || rate < Decimal::ZERO || rate >= Decimal::from(1_000_000_000) {
                return Err("a tier's rate must be from 0 to under a billion, with at most 6 decimals".to_owned());
            }
        }
        Ok(())
    }
}
