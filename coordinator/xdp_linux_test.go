package coordinator

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/node/relay"
	"github.com/assay/assay/internal/testkit/idxtest"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/netns"
	"github.com/assay/assay/internal/testkit/shaper"
	"github.com/assay/assay/internal/wire/packet"
)

// A badLink passes workers' packets on to a relay, and the answers back. In each direction it loses 2% of them, repeats
// 2% and delays 2%, and it mixes short and foreign packets among them.
type badLink struct {
	// untilFault counts down the packets from the workers, and fault is called when it reaches 0.
	untilFault atomic.Int64
	fault      func()
}

// start makes the link carry UDP from the address from to the address to, until the test ends.
func (l *badLink) start(t *testing.T, from, to string) {
	near, err := net.ListenPacket("udp4", from)
	jobtest.Check(t, err)
	jobtest.Check(t, near.(*net.UDPConn).SetReadBuffer(4<<20))
	var parts sync.WaitGroup
	t.Cleanup(func() { _ = near.Close(); parts.Wait() })
	parts.Go(func() {
		senders, data := map[string]func([]byte){}, make([]byte, packet.Bytes)
		for n, worker, err := near.ReadFrom(data); err == nil; n, worker, err = near.ReadFrom(data) {
			if senders[worker.String()] == nil {
				far, err := net.Dial("udp4", to)
				if err != nil {
					t.Error(err)
					return
				}
				defer func() { _ = far.Close() }()
				senders[worker.String()] = spoiling(uint64(len(senders)), func(p []byte) { _, _ = far.Write(p) })
				parts.Go(func() {
					back, answer := spoiling(1, func(p []byte) { _, _ = near.WriteTo(p, worker) }), make([]byte, 100)
					for n, err := far.Read(answer); err == nil; n, err = far.Read(answer) {
						back(answer[:n])
					}
				})
			}
			if l.untilFault.Add(-1) == 0 {
				l.fault()
			}
			senders[worker.String()](data[:n])
		}
	})
}

// spoiling returns a function that passes packets to send as a badLink does.
func spoiling(seed uint64, send func([]byte)) func([]byte) {
	var delayed []byte
	random := rand.New(rand.NewPCG(seed, 0))
	return func(p []byte) {
		// A forgery comes before the true packet and has other values, so the sum is wrong if it is counted.
		forged := slices.Clone(p)
		for i := packet.HeaderBytes; i < len(forged); i++ {
			forged[i]++
		}
		switch random.IntN(50) {
		case 0:
			return
		case 1:
			send(p)
		case 2:
			delayed = slices.Clone(p)
			return
		case 3:
			send(forged[:random.IntN(len(forged))])
		case 4:
			const tokenOffset = 8
			forged[tokenOffset+random.IntN(8)] ^= 0x80
			send(forged)
		case 5:
			forged[random.IntN(4)] ^= 0x80 // the magic number, the kind or the slot
			send(forged)
		}
		send(p)
		if delayed != nil && random.IntN(4) == 0 {
			send(delayed)
			delayed = nil
		}
	}
}

func TestAJobThroughAnXDPRelayHasTheSameHash(t *testing.T) {
	notShort(t)
	site, inside := netns.Rerun(t)
	if !inside {
		return
	}
	const relayAddr, metricsAddr, linkAddr = netns.FarIP + ":7500", netns.FarIP + ":9400", "127.0.0.1:7500"
	c, far := newCluster(t, 1), netns.Connect(site)
	// The relay listens on the far host. Its goroutines dial the leader from this one.
	c.join(func(ctx context.Context, config peer.Config) error {
		config.XDP, config.MetricsListen = netns.FarInterface, metricsAddr
		return far.Do(func() error { return relay.Run(ctx, config, relayAddr) })
	})
	wire, err := shaper.Open(linkAddr, relayAddr)
	jobtest.Check(t, err)
	t.Cleanup(wire.Close)
	link := &badLink{fault: func() {
		if err := far.DetachXDP(netns.FarInterface); err != nil {
			t.Error(err)
		}
	}}
	link.start(t, linkAddr, relayAddr)
	for range 2 {
		c.worker(peer.Honest, func(c *peer.Config) { c.Relay, c.RelayUDP = linkAddr, true })
	}
	metric := func(name string) int {
		_, page := visitor{t: t, url: "http://" + metricsAddr}.ask("GET /metrics", "", 200, name)
		value, err := strconv.ParseFloat(regexp.MustCompile(name + `\S* (\S+)\n`).FindStringSubmatch(page)[1], 64)
		jobtest.Check(t, err)
		return int(value)
	}
	const sums, summed = "\nassay_relay_sums_total", `outcome="summed"`
	// The gradients take two fragments over gRPC, and one cell lies across their border.
	const slots, spec = 2, "{dataset: {source: %q}, model: {mlp: {hidden: [150]}}, batch_size: 2, rounds: %d, " +
		"slots: 2, bucket_size: 2, min_workers: 2, seed: %d}"
	data, rounds := idxtest.Noise(t, 100, 10, 1000), jobtest.Size(6, 40)

	first := c.submit(jobtest.Load(t, fmt.Sprintf(spec, data, rounds, 1)))
	first.succeed()
	perGradient, sumsBefore, summedBefore := packet.Count(first.Model.Size()), metric(sums), metric(summed)
	repeated, foreign := metric(`outcome="repeated"`), metric(`outcome="foreign"`)
	t.Logf("%d sums, of %d packets for each gradient: %d summed in the kernel, %d repeated, %d foreign",
		sumsBefore, perGradient, summedBefore, repeated, foreign)
	// On a slow machine a late task goes to a second worker, and its bucket then bypasses the relay.
	if sumsBefore < rounds/2 || summedBefore < sumsBefore*slots*perGradient || repeated == 0 || foreign == 0 {
		t.Error("the kernel did not make the sums, or met no bad packets")
	}

	link.untilFault.Store(int64(perGradient * 3 / 4))
	c.submit(jobtest.Load(t, fmt.Sprintf(spec, data, rounds, 2))).succeed()
	moreSums, moreSummed := metric(sums)-sumsBefore, metric(summed)-summedBefore
	t.Logf("with the program detached in mid-round: %d sums, and %d packets summed in the kernel", moreSums, moreSummed)
	if moreSums < rounds/2 || moreSummed == 0 || moreSummed >= perGradient {
		t.Error("the relay did not go on over gRPC from the middle of a gradient")
	}
	for _, p := range c.status().GetPeers() {
		if strings.Contains(p.GetStatus(), "did not match") {
			t.Errorf("a sum was wrong: %s", p.GetStatus())
		}
	}
}
