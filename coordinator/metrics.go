package coordinator

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
)

// gpuMetrics collects what the peers say of their GPUs. Only the leader has any.
type gpuMetrics struct{ *router }

func gpuGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("assay_gpu_"+name, help, []string{"peer", "gpu", "model"}, nil)
}

var gpuGauges = [...]*prometheus.Desc{
	gpuGauge("memory_bytes", "The card's memory."),
	gpuGauge("memory_used_bytes", "What all programs use of it."),
	gpuGauge("load_ratio", "The share of time in which a kernel runs."),
	gpuGauge("temperature_celsius", "The card's temperature."),
	gpuGauge("power_watts", "The power that it draws."),
}

func (gpuMetrics) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range gpuGauges {
		descriptions <- d
	}
}

func (m gpuMetrics) Collect(metrics chan<- prometheus.Metric) {
	leader := m.leader.Load()
	if leader == nil {
		return
	}
	for id, p := range leader.Fleet.Peers(nil) {
		for _, g := range p.GetGpus() {
			var used *float64
			if g.UsedBytes != nil {
				used = new(float64(g.GetUsedBytes()))
			}
			for i, value := range [len(gpuGauges)]*float64{new(float64(g.GetMemoryBytes())), used, g.Load, g.Celsius, g.Watts} {
				if value != nil {
					metrics <- prometheus.MustNewConstMetric(gpuGauges[i], prometheus.GaugeValue, *value, id, strconv.Itoa(int(g.GetId())), g.GetModel())
				}
			}
		}
	}
}
