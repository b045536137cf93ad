package relay

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/internal/engine/codec"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/netns"
	"github.com/assay/assay/internal/wire/packet"
)

const (
	benchWords, benchBuckets = 1 << 20, 64
	// wayVariable tells the benchmark's child process that it is the relay, and whether it sums by "grpc" or "xdp".
	wayVariable = "BENCHMARK_RELAY"
)

// BenchmarkSumming compares the CPU time that a relay takes for each byte of gradient, over gRPC and with XDP. The
// relay is a process on a host of its own. Its interface receives in a kernel thread, whose time is counted too, since
// a veth would otherwise do the receiver's work in the sender's time. Sending the sums to the leader is left out.
func BenchmarkSumming(b *testing.B) {
	if way := os.Getenv(wayVariable); way != "" {
		sumBuckets(b, way)
		return
	}
	perByte := map[string]float64{}
	for _, way := range []string{"grpc", "xdp"} {
		process, thread := timeRelay(b, way)
		const bytes = 4 * benchWords * 4 * benchBuckets
		perByte[way] = float64(process+thread) / bytes
		b.ReportMetric(float64(process)/bytes, way+"-process-ns/B")
		b.ReportMetric(float64(thread)/bytes, way+"-receive-ns/B")
	}
	b.ReportMetric(perByte["xdp"]/perByte["grpc"], "xdp/grpc")
}

// sumBuckets is the relay's process. It opens one bucket after another, as a leader would have it do, and ends when its
// standard input does.
func sumBuckets(b *testing.B, way string) {
	var s store
	_, err := serveFar(b, &s, map[string]int{"xdp": packet.Count(benchWords)}[way])
	jobtest.Check(b, err)
	for number := range uint64(benchBuckets + 1) {
		s.add(number+1, newBucket(secrets, 4*benchWords))
		jobtest.Check(b, s.changed.Until(b.Context(), func() bool { return len(s.takeReplies()) > 0 }))
		s.drop(number + 1)
	}
	_, _ = os.Stdin.Read(make([]byte, 1))
}

// timeRelay sends a relay the gradients of all buckets, and returns the CPU time of its process and of its interface.
func timeRelay(b *testing.B, way string) (process, thread time.Duration) {
	near := netns.New(b)
	far := netns.Connect(near)
	send, workers := site.sendPackets, newSite(b, near)
	if way == "grpc" {
		send = site.sendStream
		netns.Offload(near, far)
	}
	relay := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=Summing", "-test.benchtime=1x")
	relay.Env, relay.Stderr = append(os.Environ(), wayVariable+"="+way), b.Output()
	input, err := relay.StdinPipe()
	jobtest.Check(b, err)
	jobtest.Check(b, far.Do(relay.Start))
	gradient := codec.Bytes(noise(benchWords))
	sendBucket := func(number uint64) {
		ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
		defer cancel()
		var slots errgroup.Group
		for slot := range secrets {
			slots.Go(func() error { return send(workers, ctx, passFor(number, slot), gradient) })
		}
		jobtest.Check(b, slots.Wait())
	}
	sendBucket(1) // The relay has started once this is done.
	far.Shell(fmt.Sprintf("unshare --mount sh -ec 'mount -t sysfs sysfs /sys; echo 1 >/sys/class/net/%s/threaded'",
		netns.FarInterface))
	receivers := receivingThreads(b)
	process, thread = -cpuTime(b, fmt.Sprint("/proc/", relay.Process.Pid)), -cpuTime(b, receivers...)
	for number := range uint64(benchBuckets) {
		sendBucket(number + 2)
	}
	process += cpuTime(b, fmt.Sprint("/proc/", relay.Process.Pid))
	thread += cpuTime(b, receivers...)
	jobtest.Check(b, input.Close())
	jobtest.Check(b, relay.Wait())
	near.Shell("ip link delete dev " + netns.NearInterface)
	return process, thread
}

// receivingThreads returns the folders in /proc of the kernel threads that receive for the far host's interface.
func receivingThreads(b *testing.B) (dirs []string) {
	names, _ := filepath.Glob("/proc/[0-9]*/comm")
	for _, path := range names {
		if name, _ := os.ReadFile(path); strings.HasPrefix(string(name), "napi/"+netns.FarInterface) {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	if len(dirs) == 0 {
		b.Skip("the kernel's threads are not visible, as in a container")
	}
	return dirs
}

// cpuTime returns the time that the processes with these folders in /proc have run, in user mode and in the kernel.
func cpuTime(b *testing.B, dirs ...string) (total time.Duration) {
	for _, dir := range dirs {
		threads, _ := filepath.Glob(dir + "/task/*/schedstat")
		for _, path := range threads {
			var ran time.Duration
			text, err := os.ReadFile(path)
			jobtest.Check(b, err)
			_, err = fmt.Sscan(string(text), &ran)
			jobtest.Check(b, err)
			total += ran
		}
	}
	return total
}
