//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"gorgonia.org/cu"

	"github.com/assay/assay/internal/node/gpu"
)

// hasNVML must be asked before any other call to that library, which would otherwise end the process.
var hasNVML = sync.OnceValue(func() bool { return nvml.Init() == nvml.SUCCESS })

// A card is a GPU as far as it can be known without taking any of its memory.
type card struct {
	id          int
	handle      cu.Device
	model       string
	memoryBytes int64
	sensors     nvml.Device // or nil
}

func findCard(id int) (c card, err error) {
	if c.handle, err = cu.GetDevice(id); err != nil {
		return c, fmt.Errorf("GPU %d: %w", id, err)
	}
	model, modelErr := c.handle.Name()
	memory, memoryErr := c.handle.TotalMem()
	uuid, uuidErr := c.handle.UUID()
	if err := errors.Join(modelErr, memoryErr, uuidErr); err != nil {
		return c, fmt.Errorf("GPU %d: %w", id, err)
	}
	// The two libraries may number cards differently.
	if c.id, c.model, c.memoryBytes = id, model, memory; hasNVML() {
		if sensors, result := nvml.DeviceGetHandleByUUID("GPU-" + uuid.String()); result == nvml.SUCCESS {
			c.sensors = sensors
		}
	}
	return c, nil
}

func (c card) Read() gpu.Reading {
	r := gpu.Reading{ID: c.id, Model: c.model, MemoryBytes: uint64(c.memoryBytes)}
	if c.sensors == nil {
		return r
	}
	if memory, result := c.sensors.GetMemoryInfo(); result == nvml.SUCCESS {
		r.UsedBytes = &memory.Used
	}
	if percent, result := c.sensors.GetUtilizationRates(); result == nvml.SUCCESS {
		r.Load = new(float64(percent.Gpu) / 100)
	}
	if celsius, result := c.sensors.GetTemperature(nvml.TEMPERATURE_GPU); result == nvml.SUCCESS {
		r.Celsius = new(float64(celsius))
	}
	if milliwatts, result := c.sensors.GetPowerUsage(); result == nvml.SUCCESS {
		r.Watts = new(float64(milliwatts) / 1000)
	}
	return r
}
