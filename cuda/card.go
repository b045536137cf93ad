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

// hasNVML initialises NVIDIA's management library, and reports whether that worked. Call it before any other NVML
// function, which would otherwise end the process.
var hasNVML = sync.OnceValue(func() bool { return nvml.Init() == nvml.SUCCESS })

// A card holds what can be learnt about a GPU without creating a context on it, which would take some of its memory.
type card struct {
	id          int
	handle      cu.Device
	model       string
	memoryBytes int64
	sensors     nvml.Device // nil if NVML is unavailable or does not know the card
	// slowdownCelsius is the temperature at which the card slows itself down, or 0 if the card does not report one.
	slowdownCelsius int
}

func findCard(id int) (c card, err error) {
	c.handle, err = cu.GetDevice(id)
	if err != nil {
		return c, fmt.Errorf("GPU %d: %w", id, err)
	}
	model, modelErr := c.handle.Name()
	memory, memoryErr := c.handle.TotalMem()
	uuid, uuidErr := c.handle.UUID()
	if err := errors.Join(modelErr, memoryErr, uuidErr); err != nil {
		return c, fmt.Errorf("GPU %d: %w", id, err)
	}
	c.id, c.model, c.memoryBytes = id, model, memory
	// CUDA and NVML may number the cards differently, so find the card by its UUID.
	if hasNVML() {
		if sensors, result := nvml.DeviceGetHandleByUUID("GPU-" + uuid.String()); result == nvml.SUCCESS {
			c.sensors = sensors
			celsius, result := sensors.GetTemperatureThreshold(nvml.TEMPERATURE_THRESHOLD_SLOWDOWN)
			if result == nvml.SUCCESS {
				c.slowdownCelsius = int(celsius)
			}
		}
	}
	return c, nil
}

func (c card) Read() gpu.Reading {
	r := gpu.Reading{ID: c.id, Model: c.model, MemoryBytes: uint64(c.memoryBytes)}
	if c.sensors == nil {
		return r
	}
	// The first version of this call counts the memory that the driver reserves as used.
	if memory, result := c.sensors.GetMemoryInfo_v2(); result == nvml.SUCCESS {
		r.UsedBytes = &memory.Used
	}
	if percent, result := c.sensors.GetUtilizationRates(); result == nvml.SUCCESS {
		r.Load = new(float64(percent.Gpu) / 100)
	}
	if celsius, result := c.sensors.GetTemperature(nvml.TEMPERATURE_GPU); result == nvml.SUCCESS {
		r.Celsius = new(float64(celsius))
	}
	r.SlowdownCelsius = c.slowdownCelsius
	if milliwatts, result := c.sensors.GetPowerUsage(); result == nvml.SUCCESS {
		r.Watts = new(float64(milliwatts) / 1000)
	}
	return r
}
