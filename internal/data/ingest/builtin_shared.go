package ingest

import (
	"context"
	"sync"
)

// SharedBuiltIn returns the built-in dataset, which is read only once in the life of the process. Callers must change
// neither its manifest nor its blobs.
var SharedBuiltIn = sync.OnceValues(func() (*Memory, error) { return InMemory(context.Background(), Config{}) })
