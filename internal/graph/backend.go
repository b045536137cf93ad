package graph

// A Backend runs plans on one device. Every back end gives the same bits.
type Backend interface {
	// Load reserves the device memory that the plan needs.
	Load(plan *Plan) (Program, error)
}

// A Program is a plan on its device, for one goroutine at a time. Only ports go
// in and only the result comes out; every other tensor stays on the device.
type Program interface {
	// Set gives a port its contents for all runs until the next Set. The device
	// may copy data or go on reading it, so a change to data needs another Set.
	Set(port Port, data []float32) error
	// Run computes the outputs, and leaves them end to end in result.
	Run(result []float32) error
	// Close gives the device memory back.
	Close()
}
