// Package gpu is what the rest of Assay knows of GPUs: the owner's settings, a device's interface, and
// its readings. It is pure Go. A program has devices only if it links package cuda, which registers them
// here. Nothing may ever change a card's settings.
package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/engine/training"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/identity/pow"
)

// MaxDevices is the most that one process drives.
const MaxDevices = 16

// DefaultThreadsPerBlock is that of a proof of work's search.
const DefaultThreadsPerBlock = 256

// Config says whether and how to use NVIDIA GPUs. Zero stands for a default.
type Config struct {
	// Enabled computes on GPUs. The program must have been built with the CUDA back end.
	Enabled bool
	// Devices lists them by number. The default is all.
	Devices []int
	// ThreadsPerBlock and UpdateInterval are for a proof of work: the size of its blocks, and the
	// nonces that it tries for each challenge. The defaults are 256 and 2^34.
	ThreadsPerBlock int
	UpdateInterval  uint64
	// A peer pauses while any of its cards is past one of these. The memory counts that of all programs.
	MaxCelsius, MaxWatts, MaxMemoryMiB int
}

// DefaultUpdateInterval is some seconds' worth of nonces.
const DefaultUpdateInterval = 1 << 34

// Check reports a value that no device would take.
func Check(c Config) error {
	switch t := c.ThreadsPerBlock; {
	case t < 0 || t > 1024 || t&(t-1) != 0:
		return usererr.Errorf("--cuda.tpb is %d, and must be a power of two up to 1024", t)
	case len(c.Devices) > MaxDevices || len(slices.Compact(slices.Sorted(slices.Values(c.Devices)))) < len(c.Devices):
		return usererr.Errorf("--cuda.dev-id must list at most %d devices, each once", MaxDevices)
	case len(c.Devices) > 0 && slices.Min(c.Devices) < 0:
		return usererr.Errorf("--cuda.dev-id lists %d, and devices count from 0", slices.Min(c.Devices))
	case min(c.MaxCelsius, c.MaxWatts, c.MaxMemoryMiB) < 0 || max(c.MaxCelsius, c.MaxWatts, c.MaxMemoryMiB) >= 1<<31:
		return usererr.Errorf("a limit on a GPU's temperature, power or memory is out of range")
	}
	return nil
}

// A Device is one GPU, ready to compute. It is safe for concurrent use.
type Device interface {
	training.Device
	pow.Searcher
	Read() Reading
	Close()
}

// A Reading is a card's state. What its driver does not tell is nil.
type Reading struct {
	ID          int      `json:"id"`
	Model       string   `json:"model"`
	MemoryBytes uint64   `json:"memory_bytes"`
	UsedBytes   *uint64  `json:"used_bytes"`
	Load        *float64 `json:"load"` // from 0 to 1
	Celsius     *float64 `json:"celsius"`
	Watts       *float64 `json:"watts"`
}

// A device's errors wrap one of these, unless the fault is the job's.
var (
	ErrMemory = errors.New("out of memory")
	ErrDevice = errors.New("device error")
)

// A Driver finds devices.
type Driver interface {
	List() ([]Reading, error)
	Open(id int, c Config) (Device, error)
}

var driver Driver

// Register gives the program its driver, before main begins.
func Register(d Driver) { driver = d }

// Linked reports whether the program has a driver.
func Linked() bool { return driver != nil }

// List reads all of the machine's GPUs, of which there is at least one.
func List() ([]Reading, error) {
	if !Linked() {
		return nil, usererr.Errorf("this program has no CUDA back end; make cuda builds assay-cuda, which has")
	}
	all, err := driver.List()
	if err == nil && len(all) == 0 {
		err = errors.New("this machine has no CUDA device") // no usage error, since its driver may not be ready yet
	}
	return all, err
}

// Devices are the GPUs of one process.
type Devices []Device

// Open returns the first so many of the devices that c asks for, or none unless it is enabled. Close them
// after use.
func Open(c Config, most int) (devices Devices, err error) {
	if err := Check(c); err != nil || !c.Enabled {
		return nil, err
	}
	all, err := List()
	if err != nil {
		return nil, err
	}
	ids := c.Devices
	for id := 0; len(c.Devices) == 0 && id < len(all); id++ {
		ids = append(ids, id)
	}
	if last := slices.Max(ids); last >= len(all) {
		return nil, usererr.Errorf("--cuda.dev-id lists %d, and this machine's last device is %d; assay gpu list shows them", last, len(all)-1)
	}
	c.ThreadsPerBlock = cmp.Or(c.ThreadsPerBlock, DefaultThreadsPerBlock)
	for _, id := range ids[:min(len(ids), most)] {
		d, err := driver.Open(id, c)
		if err != nil {
			devices.Close()
			return nil, fmt.Errorf("%w; --cuda.dev-id chooses other devices", err)
		}
		devices = append(devices, d)
	}
	return devices, nil
}

// Close gives them all up.
func (all Devices) Close() {
	for _, d := range all {
		d.Close()
	}
}

// Read returns the state of each.
func (all Devices) Read() (readings []Reading) {
	for _, d := range all {
		readings = append(readings, d.Read())
	}
	return readings
}

// Machines returns cpu with each of the devices, or alone if there are none.
func (all Devices) Machines(cpu training.Machine) (machines []training.Machine) {
	for _, d := range all {
		machines = append(machines, training.Machine{Engine: cpu.Engine, Device: d})
	}
	if len(all) == 0 {
		return []training.Machine{cpu}
	}
	return machines
}
