//go:build linux

package chaos

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/testkit/shaper"
)

// A target is the kind of thing that a fault acts on: a process, a coordinator's links, or a disk.
type target int

const (
	anyProcess target = iota
	// links targets the network links of any one coordinator.
	links
	// frailDisk targets the first coordinator's disk and no other. No cluster survives the loss of every copy of a
	// blob, and a cluster that loses most of its data directories waits for its operator.
	frailDisk
)

// A fault is one kind of failure that the campaign injects into a process or into a coordinator's links. Injecting it
// returns a function that ends the failure.
type fault struct {
	name   string
	target target
	strike func(c *cluster, p *process, chance *rand.Rand) (cure func())
}

var faults = []fault{
	{"kill", anyProcess, func(_ *cluster, p *process, _ *rand.Rand) func() {
		p.kill()
		return p.start
	}},
	{"freeze", anyProcess, func(_ *cluster, p *process, _ *rand.Rand) func() {
		_ = p.cmd.Process.Signal(syscall.SIGSTOP) // one that has ended is noticed later
		return func() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }
	}},
	{"full disk", anyProcess, fillDisk},
	{"damage", anyProcess, damage},
	{"empty", frailDisk, emptyDirectory},
	{"roll back", frailDisk, rollBack},
	{"partition", links, reshape(shaper.Shape{CutUp: true, CutDown: true}, shaper.Shape{CutUp: true, CutDown: true})},
	{"mute", links, reshape(shaper.Shape{CutUp: true}, shaper.Shape{CutDown: true})},
	{"deaf", links, reshape(shaper.Shape{CutDown: true}, shaper.Shape{CutUp: true})},
	{"cannot dial", links, reshape(shaper.Shape{CutUp: true}, shaper.Shape{})},
	{"slow", links, reshape(shaper.Shape{BitsPerSecond: 2e6, Delay: 150 * time.Millisecond},
		shaper.Shape{BitsPerSecond: 2e6, Delay: 150 * time.Millisecond})},
}

// reshape returns a fault that slows or cuts a coordinator's links: outward applies to the connections that the
// coordinator dials, and inward to those that it accepts. At random, the fault spares the links to one other
// coordinator, or the links to the peers.
func reshape(outward, inward shaper.Shape) func(*cluster, *process, *rand.Rand) func() {
	return func(c *cluster, p *process, chance *rand.Rand) func() {
		i, spared := slices.Index(c.coordinators, p), chance.IntN(2*coordinators)
		set := func(outward, inward shaper.Shape) {
			for j := range coordinators {
				if j != spared {
					c.wires[i][j].Set(outward)
					c.wires[j][i].Set(inward)
				}
			}
		}
		set(outward, inward)
		return func() { set(shaper.Shape{}, shaper.Shape{}) }
	}
}

// fillDisk makes every write of a process to a file fail, which is harsher than a full disk. The process may exit
// because of that, if it logs the reason.
func fillDisk(c *cluster, p *process, _ *rand.Rand) func() {
	limit := func(bytes uint64) {
		if err := unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY},
			nil); err != nil && !p.gone() {
			c.t.Logf("the disk of %s: %v", p.name, err)
		}
	}
	limit(0)
	return func() {
		if !p.gone() {
			limit(unix.RLIM_INFINITY)
		}
		c.revive(p)
	}
}

// revive restarts a process that has exited, as a service manager would. An exit for any reason but a full disk breaks
// a promise.
func (c *cluster) revive(p *process) {
	if !p.gone() {
		return
	}
	lines := strings.Split(strings.TrimSpace(p.logged()), "\n")
	if last := lines[len(lines)-1]; !strings.HasPrefix(last, "assay: ") || !strings.Contains(last, "file too large") {
		c.violated(crashed, "%s has ended by itself: %s", p.name, last)
	}
	p.start()
}

// damage corrupts half of a process's blob files, and restarts the process so that it has no copies in memory. Among
// the coordinators only the first is damaged, since no cluster can repair a blob whose every copy is corrupt.
func damage(c *cluster, p *process, chance *rand.Rand) func() {
	dir := filepath.Join(p.dir, "shards")
	if slices.Contains(c.coordinators, p) {
		dir = filepath.Join(c.coordinators[0].dir, "blobs")
	} else {
		p.kill()
		defer p.start()
	}
	files, _ := os.ReadDir(dir)
	for _, f := range files {
		if file, err := os.OpenFile(filepath.Join(dir, f.Name()), os.O_WRONLY, 0); err == nil {
			if info, _ := file.Stat(); f.Name()[0] != '.' && chance.IntN(2) == 0 {
				_, _ = file.WriteAt(bytes.Repeat([]byte{1}, int(info.Size()/4)), info.Size()/2)
			}
			_ = file.Close()
		}
	}
	return func() {}
}

// emptyDirectory has a coordinator lose its disk, and start again on an empty one.
func emptyDirectory(c *cluster, p *process, _ *rand.Rand) func() {
	p.kill()
	// The directory is made again here, since the next fault may strike before the coordinator has done that.
	if err := errors.Join(os.RemoveAll(p.dir), os.Mkdir(p.dir, 0o700)); err != nil {
		c.t.Error(err)
	}
	p.start()
	return func() {}
}

// rollBack copies a coordinator's data directory and lets the coordinator go on. Ending the fault puts that copy back,
// which erases all that the coordinator accepted in between.
func rollBack(c *cluster, p *process, _ *rand.Rand) func() {
	image := p.dir + ".copy"
	p.kill()
	if err := os.CopyFS(image, os.DirFS(p.dir)); err != nil {
		c.t.Error(err)
	}
	p.start()
	return func() {
		p.kill()
		if err := errors.Join(os.RemoveAll(p.dir), os.Rename(image, p.dir)); err != nil {
			c.t.Error(err)
		}
		p.start()
	}
}

var attacks = []string{"sign_flip", "noise", "zero", "stale", "label_flip", "nan", "bit_flip"}

// torment injects count faults, up to two at a time, and starts a cheating worker now and then. It returns the number
// of faults of each kind once all have ended. The seed fixes their kinds, lengths and order, and the machine's timing
// decides the rest.
func (c *cluster) torment(seed uint64, count int, kinds []fault) (dealt map[string]int) {
	var (
		chance  = rand.New(rand.NewPCG(seed, 0))
		lasting sync.WaitGroup
		places  = make(chan struct{}, 2)
		holders = map[any]*sync.Mutex{"links": {}}
		between = func(least, most int) time.Duration {
			return time.Duration(least+chance.IntN(most-least)) * time.Millisecond
		}
	)
	everyone := slices.Concat(c.coordinators, c.peers)
	for _, p := range everyone {
		holders[p] = new(sync.Mutex)
	}
	dealt = map[string]int{}
	var deck []fault
	for n := range count {
		if n%10 == 0 {
			attack := fmt.Sprint(attacks[chance.IntN(len(attacks))], "@", chance.IntN(2)*110)
			// A stranger's first tasks are all checked, so it takes an invited cheat to bring about a long rewind.
			join := []string{c.invited, c.join.String()}[n/10%2]
			c.cheats = append(c.cheats, c.launch(fmt.Sprint("cheat-", n), "worker", "--join", join, "--attack", attack))
		}
		if len(deck) == 0 { // so that a short run has every kind
			deck = slices.Clone(kinds)
			chance.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		f, length, own := deck[0], between(200, 1500), rand.New(rand.NewPCG(seed, uint64(n+1)))
		if chance.IntN(2) == 0 { // half of the faults outlast the election timeout, and some the leader's lease too
			length = between(2200, 4400)
		}
		deck, dealt[f.name] = deck[1:], dealt[f.name]+1
		if wait.For(c.t.Context(), between(100, 1500)) != nil {
			break
		}
		places <- struct{}{}
		p, holder := everyone[own.IntN(len(everyone))], holders["links"]
		if f.target == links {
			p = c.coordinators[own.IntN(coordinators)]
		}
		if own.IntN(5) < 2 {
			p = c.coordinators[c.lastElected()]
		}
		if f.target == frailDisk {
			p = c.coordinators[0]
		}
		if f.target != links {
			holder = holders[p]
		}
		holder.Lock()
		if f.target != links {
			c.revive(p)
		}
		c.t.Logf("%s fault %d: %s of %s for %v", time.Now().Format("15:04:05.000"), n+1, f.name, p.name, length)
		cure := f.strike(c, p, own)
		lasting.Go(func() {
			_ = wait.For(c.t.Context(), length)
			cure()
			holder.Unlock()
			<-places
		})
	}
	lasting.Wait()
	return dealt
}
