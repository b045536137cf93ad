package machinecmd

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/engine/kernel"
	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/node/gpu"
	"github.com/assay/assay/internal/sys/usererr"
)

// ComputeFlags holds the flags that choose the CPU threads or the GPU on which a command computes in this process. The
// zero value means all cores of the CPU.
type ComputeFlags struct {
	threads int
	cuda    gpu.Config
	// devices holds the GPUs that Open has opened.
	devices gpu.Devices
}

// WithCompute gives a command the flags --threads, --cuda and --cuda.dev-id, whose values go into c.
func WithCompute(a *app.App, cmd *cobra.Command, c *ComputeFlags) *cobra.Command {
	cmd.Flags().IntVar(&c.threads, "threads", 0, "threads to compute on (default all cores)")
	return WithCUDA(a, cmd, &c.cuda, "compute on a GPU, to the same bits", false)
}

// Open returns the CPU or the GPU that the flags choose. A GPU must pass a self-test first.
func (c *ComputeFlags) Open() (training.Machine, error) {
	engine, err := kernel.Detect(cmp.Or(c.threads, runtime.GOMAXPROCS(0)))
	if err != nil {
		return training.Machine{}, usererr.Wrap(err)
	}
	c.devices, err = gpu.Open(c.cuda, 1)
	machine := c.devices.Machines(training.CPU(engine))[0]
	machine.SpareBytes = spareBytes()
	if machine.Device != nil {
		err = training.SelfTest(machine)
		if err != nil {
			c.Close()
		}
	}
	return machine, err
}

// spareBytes returns a third of the memory of this computer, or of the container in which the program runs.
func spareBytes() int64 {
	total, _ := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)() // An unknown size is 0.
	return int64(total / 3)
}

// Close releases the GPU that Open has opened, if there is one.
func (c *ComputeFlags) Close() { c.devices.Close() }

// WithCUDA gives a command the flags --cuda, whose help is purpose, and --cuda.dev-id. several says whether the command
// can use more than one GPU. If --cuda is given to a program without the CUDA back end, the command runs in assay-cuda
// instead.
func WithCUDA(a *app.App, cmd *cobra.Command, c *gpu.Config, purpose string, several bool) *cobra.Command {
	f, run := cmd.Flags(), cmd.RunE
	f.BoolVar(&c.Enabled, "cuda", false, purpose)
	if several {
		f.Var((*deviceList)(&c.Devices), "cuda.dev-id",
			"which GPUs, by their `numbers` in assay gpu list, such as 0,1 (default all)")
	} else {
		f.Var((*deviceList)(&c.Devices), "cuda.dev-id",
			"which GPU, by its `number` in assay gpu list; of several, the first (default 0)")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.Started = true
		// Only typed flags need --cuda, since a setting in a file or a variable may be meant for another command.
		i := slices.IndexFunc(a.Typed, func(name string) bool { return strings.HasPrefix(name, "cuda.") })
		if i >= 0 && !c.Enabled {
			return usererr.Errorf("--%s needs --cuda", a.Typed[i])
		} else if f.Changed("cuda.tpb") && c.ThreadsPerBlock == 0 {
			return usererr.Errorf("--cuda.tpb is 0, and must be a power of two up to 1024")
		} else if f.Changed("cuda.update-interval") && c.UpdateInterval == 0 {
			return usererr.Errorf("--cuda.update-interval must be 1 or more")
		} else if err := gpu.Check(*c); err != nil {
			return err
		} else if c.Enabled && !gpu.Linked() {
			return handOver(a.Args)
		}
		return run(cmd, args)
	}
	return cmd
}

// A deviceList is the value of a flag that lists the numbers of GPUs, with commas between them. Repeating the flag adds
// to the list.
type deviceList []int

func (l *deviceList) Set(text string) error {
	for part := range strings.SplitSeq(text, ",") {
		id, err := strconv.ParseUint(strings.TrimSpace(part), 10, 16)
		if err != nil {
			return errors.New("give numbers of devices, such as 0 or 0,1")
		}
		*l = append(*l, int(id))
	}
	return nil
}

func (l *deviceList) String() string { return strings.Join(app.Mapped(*l, strconv.Itoa), ",") }

func (*deviceList) Type() string { return "numbers" }
