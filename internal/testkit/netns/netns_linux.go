// Package netns gives tests hosts of their own, as network namespaces joined by veth pairs or by a small Internet. The
// namespaces have no names, so they and their interfaces vanish with the test's process, however that process ends.
package netns

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/assay/assay/internal/testkit/jobtest"
)

// These are the two ends of the link that Connect makes. The addresses are from a range that is kept for benchmarks.
const (
	NearInterface = "assay-near"
	NearIP        = "198.18.0.1"
	FarInterface  = "assay-far"
	FarIP         = "198.18.0.2"
)

// insideVariable is set for a test binary that Rerun has started.
const insideVariable = "TEST_IN_NAMESPACE"

// A Host is a network namespace. It has nothing but a loopback interface until it is connected.
type Host struct {
	t         testing.TB
	namespace *os.File
}

// New makes a host. It skips the test if the process may not make namespaces or load XDP programs.
func New(t testing.TB) Host {
	t.Helper()
	h := Host{t: t}
	h.need("ip")
	err := onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			h.namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	})
	if err == nil {
		t.Cleanup(func() { _ = h.namespace.Close() })
		var program *ebpf.Program
		program, err = passEverything()
		_ = program.Close()
	}
	if err != nil {
		t.Skipf("this test needs root, for network namespaces and XDP: %v", err)
	}
	h.Shell("ip link set dev lo up")
	return h
}

// onOwnThread calls run on a thread that ends afterwards, so that run may move the thread to another namespace.
func onOwnThread(run func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // The main thread cannot end, and stands for the process in /proc.
			defer runtime.UnlockOSThread()
			result <- onOwnThread(run)
			return
		}
		result <- run()
	}()
	return <-result
}

// Do calls run on the host. The sockets and processes that run makes are the host's, but those of any goroutines that
// it starts are not.
func (h Host) Do(run func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return run()
	})
}

// Enter moves the calling goroutine to the host, until that goroutine calls leave. Unlike with Do, the thread lives on,
// and so do the processes that are tied to it.
func (h Host) Enter() (leave func()) {
	runtime.LockOSThread()
	origin, err := os.Open("/proc/thread-self/ns/net")
	jobtest.Check(h.t, err)
	jobtest.Check(h.t, unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET))
	return func() {
		jobtest.Check(h.t, errors.Join(unix.Setns(int(origin.Fd()), unix.CLONE_NEWNET), origin.Close()))
		runtime.UnlockOSThread()
	}
}

// Shell runs a script on the host, which must succeed.
func (h Host) Shell(script string) {
	h.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Stderr = h.t.Output()
	jobtest.Check(h.t, h.Do(cmd.Run))
}

// Rerun moves a whole test to a host of its own, by running the test again in a process there. It returns that host and
// true in that process. In the first process it returns false once the test has passed, and the caller must return.
func Rerun(t *testing.T) (_ Host, inside bool) {
	if os.Getenv(insideVariable) != "" {
		namespace, err := os.Open("/proc/self/ns/net")
		jobtest.Check(t, err)
		t.Cleanup(func() { _ = namespace.Close() })
		return Host{t: t, namespace: namespace}, true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=10m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	jobtest.Check(t, New(t).Do(cmd.Run))
	return Host{}, false
}

// Connect makes another host, and joins it to near by a veth pair.
func Connect(near Host) (far Host) {
	t := near.t
	far = New(t)
	const raise = "ip address add %s/30 dev %s; ip link set dev %[2]s up"
	near.Shell(fmt.Sprintf("ip link add name %s type veth peer name %s netns /proc/%d/fd/%d; ",
		NearInterface, FarInterface, os.Getpid(), far.namespace.Fd()) + fmt.Sprintf(raise, NearIP, NearInterface))
	far.Shell(fmt.Sprintf(raise, FarIP, FarInterface))
	// A veth receives what an XDP program on its peer sends back only if it has a program too.
	jobtest.Check(t, near.Do(func() error {
		device, err := net.InterfaceByName(NearInterface)
		if err != nil {
			return err
		}
		program, err := passEverything()
		if err != nil {
			return err
		}
		attachment, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: device.Index})
		if err == nil {
			t.Cleanup(func() { _, _ = attachment.Close(), program.Close() })
		}
		return err
	}))
	return far
}

// passEverything loads an XDP program that hands every packet on to the kernel.
func passEverything() (*ebpf.Program, error) {
	const pass = 2
	return ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, AttachType: ebpf.AttachXDP,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, pass), asm.Return()},
	})
}
