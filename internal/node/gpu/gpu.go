// Package gpu is the interface between GPUs and the rest of Assay: the owner's settings, the methods of a device, and
// its readings. The package is pure Go. A program has devices only if it links package cuda, which registers its driver
// here. Nothing in Assay may ever change a card's settings.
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

// MaxDevices is the largest number of GPUs that one process uses.
const MaxDevices = 16

// DefaultThreadsPerBlock is the default size of a CUDA block in the search for a proof of work.
const DefaultThreadsPerBlock = 256

// Config says whether and how to use NVIDIA GPUs. A field that is zero takes its default.
type Config struct {
	// Enabled turns computing on GPUs on. The program must have been built with the CUDA back end.
	Enabled bool
	// Devices lists the GPUs to use, by their numbers. The default is all of the machine's GPUs.
	Devices []int
	// ThreadsPerBlock is the size of a CUDA block in the search for a proof of work. The default is 256.
	ThreadsPerBlock int
	// UpdateInterval is how many nonces of a proof of work the GPUs try for each challenge. The default is 2^34.
	UpdateInterval uint64
	// MaxCelsius, MaxWatts and MaxMemoryMiB are the owner's limits. A peer pauses while any of its cards is past one of
	// them. The limit on memory counts what all programs use. By default only the temperature is limited, to just under
	// that at which the card slows itself down, because the faults of a hot card look like fraud.
	MaxCelsius, MaxWatts, MaxMemoryMiB int
}

// DefaultUpdateInterval is the default Config.UpdateInterval. A GPU tries this many nonces in some seconds.
const DefaultUpdateInterval = 1 << 34

// Check returns a usage error if a setting in c is out of range for every GPU.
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

// A Reading is the state of one GPU at one moment. A figure that the card's driver does not report is nil.
type Reading struct {
	ID          int      `json:"id"`
	Model       string   `json:"model"`
	MemoryBytes uint64   `json:"memory_bytes"`
	UsedBytes   *uint64  `json:"used_bytes"`
	Load        *float64 `json:"load"` // how busy the card is, from 0 to 1
	Celsius     *float64 `json:"celsius"`
	Watts       *float64 `json:"watts"`
	// SlowdownCelsius is the temperature at which the card slows itself down, or 0 if that is unknown.
	SlowdownCelsius int `json:"-"`
}

// Every error of a Device wraps ErrMemory or ErrDevice, unless the job is at fault.
var (
	ErrMemory = errors.New("out of memory")
	ErrDevice = errors.New("device error")
)

// A Driver lists and opens the machine's GPUs. Package cuda has the implementation.
type Driver interface {
	List() ([]Reading, error)
	Open(id int, c Config) (Device, error)
}

var driver Driver

// Register installs the program's GPU driver. It must be called before main begins.
func Register(d Driver) { driver = d }

// Linked reports whether the program was built with a GPU driver.
func Linked() bool { return driver != nil }

// List returns a reading of each of the machine's GPUs. It returns an error if the machine has none.
func List() ([]Reading, error) {
	if !Linked() {
		return nil, usererr.Errorf("this program has no CUDA back end; make cuda builds assay-cuda, which has")
	}
	all, err := driver.List()
	if err == nil && len(all) == 0 {
		// This is no usage error, since the driver may only not be ready yet.
		err = errors.New("this machine has no CUDA device")
	}
	return all, err
}

// Devices are the GPUs that one process has opened.
type Devices []Device

// Open opens the GPUs that c asks for, but only the first limit of them. It opens none unless c is enabled. The caller
// must close the devices.
func Open(c Config, limit int) (devices Devices, err error) {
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
		return nil, usererr.Errorf("--cuda.dev-id lists %d, and this machine's last device is %d; "+
			"assay gpu list shows them", last, len(all)-1)
	}
	c.ThreadsPerBlock = cmp.Or(c.ThreadsPerBlock, DefaultThreadsPerBlock)
	for _, id := range ids[:min(len(ids), limit)] {
		d, err := driver.Open(id, c)
		if err != nil {
			devices.Close()
			return nil, fmt.Errorf("%w; --cuda.dev-id chooses other devices", err)
		}
		devices = append(devices, d)
	}
	return devices, nil
}

// Close closes each of the devices.
func (all Devices) Close() {
	for _, d := range all {
		d.Close()
	}
}

// Read returns the present reading of each device.
func (all Devices) Read() (readings []Reading) {
	for _, d := range all {
		readings = append(readings, d.Read())
	}
	return readings
}

// Machines returns one machine for each device, which pairs that device with the engine of cpu. If there are no
// devices, it returns cpu alone.
func (all Devices) Machines(cpu training.Machine) (machines []training.Machine) {
	for _, d := range all {
		machines = append(machines, training.Machine{Engine: cpu.Engine, Device: d})
	}
	if len(all) == 0 {
		return []training.Machine{cpu}
	}
	return machines
}
