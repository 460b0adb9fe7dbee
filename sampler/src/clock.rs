//! Time, and when to tick.

use nix::time::{ClockId, clock_gettime};

/// Nanoseconds of `CLOCK_MONOTONIC`, which the kernel's samples also carry.
pub fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC).unwrap_or(0)
}

/// Nanoseconds that this thread has spent on a core. Work that may be put off rests for a multiple of what it took.
pub fn own_cpu() -> u64 {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// Nanoseconds of any clock.
pub fn read(clock: ClockId) -> Option<u64> {
    clock_gettime(clock).ok().map(|time| std::time::Duration::from(time).as_nanos() as u64)
}

/// Time is cut into slots of one period, and each tick falls at a random moment of its slot. The mean rate is exact,
/// and no loop in the target can stay in step with it.
pub struct Schedule {
    start: u64,
    period_ns: f64,
    next_slot: u64,
}

impl Schedule {
    /// Slots from `start` on.
    pub fn new(start: u64, period_ns: f64) -> Self {
        Self { start, period_ns, next_slot: 0 }
    }

    /// When to look next, if that look is to stand for `ticks` slots.
    pub fn draw(&self, ticks: u32) -> u64 {
        self.start + ((self.next_slot as f64 + fastrand::f64() * f64::from(ticks)) * self.period_ns) as u64
    }

    /// How many slots are left before `end`.
    pub fn left_before(&self, end: u64) -> u32 {
        ((end - self.start) as f64 / self.period_ns - self.next_slot as f64) as u32
    }

    /// Uses up those slots at `time`, and skips and counts those that are long past.
    pub fn advance(&mut self, ticks: u32, time: u64) -> u64 {
        self.next_slot += u64::from(ticks);
        let current = (time.saturating_sub(self.start) as f64 / self.period_ns) as u64;
        let missed = current.saturating_sub(self.next_slot);
        self.next_slot += missed;
        missed
    }
}

#[cfg(test)]
mod tests {
    use super::Schedule;

    #[test]
    fn ticks_keep_the_rate_and_do_not_lock_to_a_loop_of_the_same_period() {
        fastrand::seed(7);
        let mut schedule = Schedule::new(0, 1000.0);
        let times = Vec::from_iter((0..10_000).map(|_| {
            let time = schedule.draw(1);
            assert_eq!(schedule.advance(1, time), 0);
            time
        }));
        assert_eq!(times[9999] / 1000, 9999);
        let early = times.iter().filter(|time| *time % 1000 < 200).count();
        support::assert_share("the first fifth of the loop", early as u64, 10_000, 0.2, 0.0);
    }

    #[test]
    fn missed_ticks_are_counted_and_not_queued() {
        let mut schedule = Schedule::new(0, 1000.0);
        assert_eq!(schedule.advance(1, 50_500), 49);
        assert!((50_000..51_000).contains(&schedule.draw(1)));
    }
}
