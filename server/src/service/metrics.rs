//! What `/metrics` reports. Dashboards depend on these names and labels, so they may only be added
//! to. Label values come from the repository or from this crate, never from a request.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use sampan_engine::{Engine, EngineOptions};

use super::{Error, ErrorKind, Repository, ServedModel};

const PROTOCOLS: [&str; 2] = ["http", "grpc"];
const OUTCOMES: [&str; 4] = ["success", "invalid", "rejected", "error"];
const BUCKETS_IN_SECONDS: [f64; 17] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0,
];

fn outcome(failure: Option<&Error>) -> &'static str {
    let [success, invalid, rejected, error] = OUTCOMES;
    match failure.map(|failure| failure.kind) {
        None => success,
        Some(ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::TooLarge) => invalid,
        Some(ErrorKind::Exhausted) => rejected,
        Some(ErrorKind::Internal) => error,
    }
}

pub struct Metrics {
    families: Families,
    requests: IntCounterVec,
    unknown_model_requests: IntCounterVec,
    request_duration: HistogramVec,
    run_duration: HistogramVec,
}

impl Metrics {
    pub fn new(engine: &Engine, options: &EngineOptions) -> Self {
        let families = Families::default();
        families
            .gauges("sampan_build_info", "Always 1.", &["sampan_version", "instruction_set"])
            .with_label_values(&[env!("CARGO_PKG_VERSION"), engine.instruction_set()])
            .set(1);
        families.constant("sampan_compute_threads", "Threads that run models.", engine.threads());
        families.constant(
            "sampan_cache_capacity_bytes",
            "Limit on the bytes cached for all models together.",
            options.cache_bytes,
        );
        Self {
            requests: families.counters(
                "sampan_requests_total",
                "Inference requests answered.",
                &["model", "version", "protocol", "outcome"],
            ),
            unknown_model_requests: families.counters(
                "sampan_unknown_model_requests_total",
                "Inference requests for a model or version that is not served.",
                &["protocol"],
            ),
            request_duration: families.durations(
                "sampan_request_duration_seconds",
                "Time from a received request to its encoded reply, for those that succeeded.",
                &["model", "version", "protocol"],
            ),
            run_duration: families.durations(
                "sampan_run_duration_seconds",
                "Time that a model took to plan and compute, for runs that succeeded.",
                &["model", "version"],
            ),
            families,
        }
    }

    /// Prometheus cannot see the increase that creates a series, so each exists beforehand.
    pub fn start_at_zero(&self, served: &ServedModel) {
        let (model, version) = (served.name.as_str(), served.version.as_str());
        self.run_duration(served);
        for protocol in PROTOCOLS {
            self.unknown_model_requests.with_label_values(&[protocol]);
            self.request_duration.with_label_values(&[model, version, protocol]);
            for outcome in OUTCOMES {
                self.requests.with_label_values(&[model, version, protocol, outcome]);
            }
        }
    }

    pub fn run_duration(&self, served: &ServedModel) -> Histogram {
        self.run_duration.with_label_values(&[&served.name, &served.version])
    }

    pub fn count_request(
        &self,
        served: &ServedModel,
        protocol: &str,
        failure: Option<&Error>,
        duration: Duration,
    ) {
        let (model, version) = (served.name.as_str(), served.version.as_str());
        self.requests.with_label_values(&[model, version, protocol, outcome(failure)]).inc();
        if failure.is_none() {
            let histogram = self.request_duration.with_label_values(&[model, version, protocol]);
            histogram.observe(duration.as_secs_f64());
        }
    }

    pub fn count_unknown_model(&self, protocol: &str) {
        self.unknown_model_requests.with_label_values(&[protocol]).inc();
    }

    pub fn render(&self, repository: &Repository) -> prometheus::Result<String> {
        let families = [self.families.0.gather(), read_caches(repository).0.gather()].concat();
        TextEncoder::new().encode_to_string(&families)
    }
}

/// The engine does the counting, so these families are made anew for each scrape.
fn read_caches(repository: &Repository) -> Families {
    let families = Families::default();
    let gauges = |name, help| families.gauges(name, help, &["model", "version"]);
    let counters = |name, help| families.counters(name, help, &["model", "version"]);
    let capacity = gauges("sampan_cache_capacity_plans", "Limit on the plans cached; 0 is none.");
    let plans = gauges("sampan_cache_plans", "Plans cached, one for each set of input shapes.");
    let primitives = gauges("sampan_cache_primitives", "Primitives in the cached plans.");
    let bytes = gauges("sampan_cache_bytes", "Bytes that the cached plans take.");
    let hits = counters("sampan_cache_hits_total", "Runs whose plan was cached.");
    let misses = counters("sampan_cache_misses_total", "Runs that had to make their plan.");
    let evictions = counters("sampan_cache_evictions_total", "Plans dropped to stay in a limit.");

    for served in repository.models() {
        let (labels, cache) = ([&served.name, &served.version], served.model.cache_stats());
        capacity.with_label_values(&labels).set(saturate(served.options.cache_capacity));
        plans.with_label_values(&labels).set(saturate(cache.plans));
        primitives.with_label_values(&labels).set(saturate(cache.primitives));
        bytes.with_label_values(&labels).set(saturate(cache.bytes));
        hits.with_label_values(&labels).inc_by(cache.hits);
        misses.with_label_values(&labels).inc_by(cache.misses);
        evictions.with_label_values(&labels).inc_by(cache.evictions);
    }
    families
}

fn saturate(value: usize) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// Makes and registers metric families.
#[derive(Default)]
struct Families(Registry);

impl Families {
    fn constant(&self, name: &str, help: &str, value: usize) {
        self.register(IntGauge::new(name, help)).set(saturate(value));
    }

    fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
        self.register(IntGaugeVec::new(Opts::new(name, help), labels))
    }

    fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.register(IntCounterVec::new(Opts::new(name, help), labels))
    }

    fn durations(&self, name: &str, help: &str, labels: &[&str]) -> HistogramVec {
        let options = HistogramOpts::new(name, help).buckets(BUCKETS_IN_SECONDS.into());
        self.register(HistogramVec::new(options, labels))
    }

    fn register<C: Collector + Clone + 'static>(&self, family: prometheus::Result<C>) -> C {
        let family = family.expect("the names in this file are well formed");
        self.0.register(Box::new(family.clone())).expect("the names in this file are distinct");
        family
    }
}
