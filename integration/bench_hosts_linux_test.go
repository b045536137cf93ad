package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
	"github.com/assay/assay/internal/testkit/netns"
)

// smallLlama is the config of a model of 3 million parameters.
const smallLlama = `{"model_type": "llama", "vocab_size": 272, "max_position_embeddings": 128, "num_hidden_layers": 4,
"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 4, "num_key_value_heads": 4,
"bos_token_id": 0, "eos_token_id": 0, "torch_dtype": "bfloat16"}`

// BenchmarkFineTuningAcrossHosts measures how much of their time workers compute, from behind NAT on slow and lossy
// links. Each worker needs a core to itself, so the job has no audits.
func BenchmarkFineTuningAcrossHosts(b *testing.B) {
	for _, steps := range []int{64, 128} {
		b.Run(fmt.Sprint("steps=", steps), func(b *testing.B) { tuneAcrossHosts(b, steps) })
	}
}

func tuneAcrossHosts(b *testing.B, localSteps int) {
	w := newWorld(b)
	w.addCoordinators()
	homes := []*machine{w.addHome("home-1"), w.addHome("home-2")}
	for _, m := range homes {
		m.entry = `worker: {metrics_listen: ":9400"}`
		m.link.Set(netns.Shape{}) // The base crosses perfect links, since only the rounds are measured.
	}
	w.installProgram(w.machines...)
	w.rollOut()
	w.logIn()
	jobs, folder := &dev{t: b}, modeltest.FolderOf(b, smallLlama)
	id := jobs.job("submit", jobtest.File(b,
		modeltest.Job(folder, ", lora: {rank: 32}", modeltest.Chats(b, 4000), "")+fmt.Sprintf(`
rounds: 1000
slots: 2
min_workers: 2
batch_size: 2
local: {steps: %d}
encoding: one_bit
validate_every: 0
aggregation: mean
audit_rate: 0`, localSteps))).ID
	jobs.await(id, 1, time.Second)
	for _, m := range homes {
		m.link.Set(homeLink)
	}
	share := watchWorkers(b, homes)
	j := jobs.job("cancel", id)
	b.ReportMetric(100*share.inTasks, "%-in-tasks")
	b.ReportMetric(100*share.onCPU, "%-on-CPU")
	b.ReportMetric(share.taskSeconds, "s/task")
	b.ReportMetric(float64(j.BytesUp)/1000/float64(len(homes)*j.Round), "kB/update")
}

// A workerReading is a worker's counters just after it has finished a task.
type workerReading struct {
	at               time.Time
	tasks, busy, cpu float64
}

// A workShare says how workers have spent their time, as means over those workers.
type workShare struct{ inTasks, onCPU, taskSeconds float64 }

// watchWorkers waits until each worker has done a run of tasks, and measures it from the end of one task to the end of
// the last.
func watchWorkers(b *testing.B, workers []*machine) (share workShare) {
	const skipped, measured = 1, 6
	count := len(workers)
	readings := make([][]workerReading, len(workers))
	for finished := 0; finished < count; {
		jobtest.Check(b, wait.For(b.Context(), 200*time.Millisecond))
		for i, m := range workers {
			metric := metricsOf(b, m.Host)
			now := workerReading{time.Now(), metric(`assay_peer_tasks_total{outcome="done"}`),
				metric("assay_peer_busy_seconds_total"), metric("process_cpu_seconds_total")}
			if n := len(readings[i]); n > 0 && readings[i][n-1].tasks == now.tasks {
				continue
			}
			readings[i] = append(readings[i], now)
			if len(readings[i]) == 1+skipped+measured {
				first := readings[i][skipped]
				seconds := now.at.Sub(first.at).Seconds() * float64(count)
				share.inTasks += (now.busy - first.busy) / seconds
				share.onCPU += (now.cpu - first.cpu) / seconds
				share.taskSeconds += (now.busy - first.busy) / (now.tasks - first.tasks) / float64(count)
				finished++
			}
		}
	}
	return share
}
