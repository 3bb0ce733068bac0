//! Model servers that are known by name: where each shows its load, and by which metrics.

use super::{Rule, Shape, Shaped};

#[derive(Debug, PartialEq, Eq)]
pub struct Preset {
    pub name: &'static str,
    /// The server's default port for `/metrics`.
    pub port: u16,
    /// Whether the metrics endpoint is on another port than the one that takes requests.
    pub has_separate_metrics_port: bool,
    pub metrics: &'static [&'static str],
    /// Further queues, which only some versions or modes of the server show.
    pub optional_metrics: &'static [&'static str],
    /// Series with the same value of this label show the same requests, so the largest of them counts.
    pub one_series_per: Option<&'static str>,
    pub absent_until_used: Option<FirstUse>,
}

/// How to tell that a server is unused, if its gauges appear only with the first request that it takes on.
#[derive(Debug, PartialEq, Eq)]
pub struct FirstUse {
    /// An unused server's metrics response is empty, or has this in its first line.
    pub prefix: &'static str,
    /// The counters of all requests, and of those that failed, as by being invalid.
    pub requests: &'static str,
    pub failures: &'static str,
}

const fn server(name: &'static str, port: u16, metrics: &'static [&'static str]) -> Preset {
    Preset {
        name,
        port,
        has_separate_metrics_port: false,
        metrics,
        optional_metrics: &[],
        one_series_per: None,
        absent_until_used: None,
    }
}

static PRESETS: [Preset; 5] = [
    server("vllm", 8000, &["vllm:num_requests_running", "vllm:num_requests_waiting"]),
    // Tensor and pipeline ranks repeat their group's numbers, and series by priority are parts of the total.
    // `tp_rank="0"` would miss every group but the first under data-parallel attention.
    Preset {
        one_series_per: Some("dp_rank"),
        // A request in one of these is neither running nor in `num_queue_reqs`. The prefill's `prealloc` queue was
        // renamed to `bootstrap`.
        optional_metrics: &[
            "sglang:num_grammar_queue_reqs",
            "sglang:num_prefill_bootstrap_queue_reqs",
            "sglang:num_prefill_prealloc_queue_reqs",
            "sglang:num_prefill_inflight_queue_reqs",
            "sglang:num_decode_prealloc_queue_reqs",
            "sglang:num_decode_transfer_queue_reqs",
        ],
        ..server("sglang", 30000, &["sglang:num_running_reqs", "sglang:num_queue_reqs"])
    },
    // The port is that of TGI's image. Its --prometheus-port is never opened. Its TensorRT-LLM and llama.cpp
    // backends never set the gauges.
    Preset {
        absent_until_used: Some(FirstUse {
            prefix: "tgi_",
            requests: "tgi_request_count",
            failures: "tgi_request_failure",
        }),
        ..server("tgi", 80, &["tgi_batch_current_size", "tgi_queue_size"])
    },
    // Triton has no gauge of the requests that are running.
    Preset {
        has_separate_metrics_port: true,
        ..server("triton", 8002, &["nv_inference_pending_request_count"])
    },
    server("llama.cpp", 9931, &["llamacpp:requests_processing", "llamacpp:requests_deferred"]),
];

impl Shaped for &Preset {
    const SHAPE: Shape = Shape::LooseChoice(|| PRESETS.iter().map(|preset| preset.name).collect());
}

impl Preset {
    pub const RULE: Rule<&'static Self> = Rule {
        allowed: "vllm, sglang, tgi, triton or llama.cpp",
        parse: |text| {
            let letters = |text: &str| text.trim().replace(['.', '-', '_'], "").to_ascii_lowercase();
            PRESETS.iter().find(|preset| letters(preset.name) == letters(text))
        },
    };

    pub fn gauges(&self) -> impl Iterator<Item = &'static str> {
        self.metrics.iter().chain(self.optional_metrics).copied()
    }

    /// Whether a metric is known to count open requests, all of which came in at the port of its metrics endpoint.
    pub fn counts_open_requests(metric: &str) -> bool {
        PRESETS
            .iter()
            .filter(|preset| !preset.has_separate_metrics_port)
            .flat_map(Self::gauges)
            .any(|it| it == metric)
    }
}
