//! The figures that reports show of a job. Their texts are safe to print.

use std::collections::BTreeMap;

use serde::Serialize;

use super::analysis::{Analysis, Sampled};
use super::site::Site;
use crate::recording::mpi::Marker;

/// A rank is named as the one waited for from this imbalance on.
const NOTABLE_IMBALANCE: f64 = 0.05;
/// The most runs of ranks that a note lists.
const MOST_RANGES: usize = 8;

/// A job as a whole.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// Whether calls were counted. If not, all times are from samples.
    pub exact: bool,
    /// How many ranks the job has, recorded or not.
    pub size: u32,
    /// The number of the last iteration, where something counts them.
    pub iterations: Option<u64>,
    /// What counts them: `calls of a function`, `MPI_Pcontrol` or `model steps`.
    pub marker: Option<&'static str>,
    /// The share of the ranks' time that they spent in MPI.
    pub mpi_share: Option<f64>,
    /// `(max - mean) / max` of the ranks' compute times: the share of the run that perfect balance would save.
    pub imbalance: Option<f64>,
    /// The rank that computes longest, where the imbalance is notable and the others spend that time in MPI.
    pub waited_for: Option<u32>,
    /// In order of rank.
    pub ranks: Vec<RankRow>,
    /// By MPI function, costliest first.
    pub functions: Vec<Cost>,
    /// By entry point, costliest first.
    pub entry_points: Vec<Cost>,
    /// By call site, costliest first.
    pub sites: Vec<SiteRow>,
    /// Point-to-point traffic, most bytes first.
    pub messages: Vec<Pair>,
    /// What is missing, and how to get it.
    pub notes: Vec<String>,
}

/// One rank.
#[derive(Clone, Debug, Serialize)]
pub struct RankRow {
    /// Its world rank.
    pub rank: u32,
    /// Where it ran.
    pub host: String,
    /// Its time outside MPI.
    pub compute_s: Option<f64>,
    /// Its time in MPI.
    pub mpi_s: f64,
    /// Its calls.
    pub calls: Option<u64>,
    /// Their sizes.
    pub bytes: Option<u64>,
}

/// Calls that have something in common, over all ranks.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Cost {
    /// The MPI function or the entry point.
    pub name: String,
    /// Their time.
    pub time_s: f64,
    /// Their share of the time of all calls.
    pub share: f64,
    /// How many there were.
    pub calls: Option<u64>,
    /// Their sizes.
    pub bytes: Option<u64>,
}

/// The calls of one function from one place.
#[derive(Clone, Debug, Serialize)]
pub struct SiteRow {
    /// Named after the MPI function.
    #[serde(flatten)]
    pub cost: Cost,
    /// The calling function, with its file and line.
    pub caller: String,
}

/// What one rank sent to another.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Pair {
    /// The sender.
    pub from: u32,
    /// The receiver.
    pub to: u32,
    /// How many messages.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
}

impl RankRow {
    /// The share of its time that it spent in MPI.
    pub fn mpi_share(&self) -> Option<f64> {
        share(self.mpi_s, self.compute_s? + self.mpi_s)
    }
}

fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

impl Analysis {
    /// The figures so far; none unless an MPI call has been counted or sampled.
    pub fn summary(&self) -> Option<Summary> {
        let exact = self.ranks.values().any(|rank| rank.counted.is_some());
        if !exact && self.sampled.is_empty() {
            return None;
        }
        let ranks = self.rank_rows();
        let (imbalance, waited_for) = balance(&ranks).unzip();
        let compute_s: Option<f64> = ranks.iter().map(|rank| rank.compute_s).sum();
        let mpi_s: f64 = ranks.iter().map(|rank| rank.mpi_s).sum();
        let marker = match self.marker {
            Marker::None => None,
            Marker::Function => Some("calls of a function"),
            Marker::Pcontrol => Some("MPI_Pcontrol"),
            Marker::Model => Some("model steps"),
        };
        let named = |(name, cost): (&String, Cost)| Cost { name: name.clone(), ..cost };
        let site =
            |((name, caller), cost): ((_, &String), _)| SiteRow { cost: named((name, cost)), caller: caller.clone() };
        Some(Summary {
            exact,
            size: self.size.max(self.ranks.len() as u32),
            iterations: marker.map(|_| self.iterations),
            marker,
            mpi_share: compute_s.and_then(|compute_s| share(mpi_s, compute_s + mpi_s)),
            imbalance,
            waited_for: waited_for.flatten(),
            functions: self.costs(exact, |site| &site.function).map(named).collect(),
            entry_points: self.costs(exact, |site| &site.entry_point).map(named).collect(),
            sites: self.costs(exact, |site| (&site.function, &site.caller)).map(site).collect(),
            messages: if self.by_steps() { Vec::new() } else { self.pairs() },
            notes: self.notes(exact),
            ranks,
        })
    }

    /// Only calls are known by iteration, and not the time between them or who they were for.
    fn by_steps(&self) -> bool {
        self.filters.contains(&"--steps")
    }

    fn rank_rows(&self) -> Vec<RankRow> {
        // In each run a rank is its thread that is most in MPI, else its busiest: helpers and wrappers add nothing.
        let mut chosen = BTreeMap::<(u32, usize), Sampled>::new();
        for (&(run, _), thread) in &self.threads {
            let best = chosen.entry((thread.rank, run)).or_insert(*thread);
            if (thread.mpi_s, thread.running_s, thread.other_s) > (best.mpi_s, best.running_s, best.other_s) {
                *best = *thread;
            }
        }
        let rows = self.ranks.iter().map(|(&rank, totals)| {
            let threads = || chosen.range((rank, 0)..=(rank, usize::MAX)).map(|(_, thread)| thread);
            let (compute_s, mpi_s) = match &totals.counted {
                Some(counted) if self.by_steps() => (None, seconds(counted.amounts[2])),
                Some(counted) => {
                    let [wall_ns, mpi_ns] = counted.times;
                    (Some(seconds(wall_ns.saturating_sub(mpi_ns))), seconds(mpi_ns))
                }
                None => (Some(threads().map(|it| it.other_s).sum()), threads().map(|it| it.mpi_s).sum()),
            };
            let amount = |index: usize| totals.counted.as_ref().map(|counted| counted.amounts[index]);
            RankRow { rank, host: totals.host.clone(), compute_s, mpi_s, calls: amount(0), bytes: amount(1) }
        });
        rows.collect()
    }

    /// The costs of the sites that share each key, costliest first.
    fn costs<'a, K: Ord>(&'a self, exact: bool, key: impl Fn(&'a Site) -> K) -> impl Iterator<Item = (K, Cost)> {
        let mut costs = BTreeMap::<K, Cost>::new();
        for (number, site) in self.sites.all.iter().enumerate() {
            if let Some(&[calls, bytes, ns]) = self.counted.get(&number) {
                let cost = costs.entry(key(site)).or_default();
                cost.time_s += seconds(ns);
                cost.calls = Some(cost.calls.unwrap_or(0).saturating_add(calls));
                cost.bytes = Some(cost.bytes.unwrap_or(0).saturating_add(bytes));
            } else if let Some(time_s) = self.sampled.get(&number).filter(|_| !exact) {
                costs.entry(key(site)).or_default().time_s += time_s;
            }
        }
        let all_s = costs.values().map(|cost| cost.time_s).sum();
        let mut costs = Vec::from_iter(costs);
        costs.sort_by(|one, other| other.1.time_s.total_cmp(&one.1.time_s));
        costs
            .into_iter()
            .map(move |(key, cost)| (key, Cost { share: share(cost.time_s, all_s).unwrap_or(0.0), ..cost }))
    }

    fn pairs(&self) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for (&from, rank) in &self.ranks {
            let sent = rank.counted.iter().flat_map(|counted| &counted.sent);
            pairs.extend(sent.map(|(&to, &[messages, bytes])| Pair { from, to, messages, bytes }));
        }
        pairs.sort_unstable_by_key(|pair| (std::cmp::Reverse(pair.bytes), pair.from, pair.to));
        pairs
    }

    fn notes(&self, exact: bool) -> Vec<String> {
        let mut notes = Vec::new();
        let chosen = |filter: &&str| ["--rank", "--pid", "--thread"].contains(filter);
        let missing = self.size.saturating_sub(self.ranks.range(..self.size).count() as u32);
        let alone = self.recorder_is_rank && self.ranks.len() == 1;
        if missing > 0 && !alone && !self.filters.iter().any(chosen) {
            let ends = self.ranks.range(..self.size).map(|(&rank, _)| rank).chain([self.size]);
            let gaps = ends.scan(0, |next, end| Some(std::mem::replace(next, end.saturating_add(1))..end));
            notes.push(format!(
                "{missing} of the {} ranks are missing ({}). For ranks on other hosts, start a recorder for each: \
                 mpirun -n {0} modelly-spy record{} -o DIR -- PROGRAM, and then: modelly-spy report DIR",
                self.size,
                ranges(gaps.filter(|gap| !gap.is_empty()).map(|gap| (gap.start, gap.end - 1))),
                if exact { " --mpi" } else { "" },
            ));
        }
        let uncounted = self.ranks.values().filter(|rank| rank.counted.is_none()).count();
        if !exact {
            notes.push(
                "these times are from samples. For exact times, counts and sizes, launch the job as: \
                 modelly-spy record --mpi -- mpirun ..."
                    .into(),
            );
        } else if uncounted > 0 {
            notes.push(format!("{uncounted} of the ranks have only sampled times, and are left out of the calls"));
        }
        if self.marker == Marker::Function && self.iterations == 0 {
            notes.push("no rank's main thread has called the iteration function; it may have been inlined".into());
        }
        if self.unplaced > 0 {
            notes.push(format!("the profiler fell behind, so the iteration of {} calls is not known", self.unplaced));
        }
        let unheeded = self.filters.iter().find(|filter| exact && ["--thread", "--focus", "--ignore"].contains(filter));
        notes.extend(unheeded.map(|filter| format!("{filter} does not apply to counted MPI calls")));
        notes
    }
}

/// The imbalance, and the rank that the others wait for.
fn balance(ranks: &[RankRow]) -> Option<(f64, Option<u32>)> {
    let computes: Vec<f64> = ranks.iter().map(|rank| rank.compute_s).collect::<Option<_>>()?;
    let (slowest, &most) = ranks.iter().zip(&computes).max_by(|one, other| one.1.total_cmp(other.1))?;
    let count = Some(ranks.len() as f64).filter(|&count| count > 1.0)?;
    let ahead_s = most - computes.iter().sum::<f64>() / count;
    let imbalance = share(ahead_s, most)?;
    // Ranks that simply finish early wait for no one.
    let waiting_s = ranks.iter().map(|rank| rank.mpi_s).sum::<f64>() / count - slowest.mpi_s;
    let notable = ahead_s >= NOTABLE_IMBALANCE * (most + slowest.mpi_s) && waiting_s >= ahead_s / 2.0;
    Some((imbalance, notable.then_some(slowest.rank)))
}

/// Runs of ranks as `--rank` takes them.
fn ranges(runs: impl Iterator<Item = (u32, u32)>) -> String {
    let text = |(first, last)| if first == last { format!("{first}") } else { format!("{first}..{last}") };
    let mut texts: Vec<_> = runs.take(MOST_RANGES + 1).map(text).collect();
    if let Some(more) = texts.get_mut(MOST_RANGES) {
        *more = "...".into();
    }
    texts.join(", ")
}
