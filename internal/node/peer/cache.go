package peer

import (
	"sync"

	"github.com/assay/assay/internal/data/blobstore"
	"github.com/assay/assay/internal/engine/blob"
)

// A shardCache keeps dataset shards on disk, up to a limit in bytes. It is safe for concurrent use.
type shardCache struct {
	store      *blobstore.Store
	limitBytes int64

	mu        sync.Mutex
	usedBytes int64
}

// openShardCache opens the cache in dir, and trims it to limitBytes.
func openShardCache(dir string, limitBytes int64) (*shardCache, error) {
	store, err := blobstore.OpenCache(dir)
	if err != nil {
		return nil, err
	}
	usedBytes, err := store.Trim(limitBytes)
	return &shardCache{store: store, limitBytes: limitBytes, usedBytes: usedBytes}, err
}

// get returns a cached shard and marks it as recently used. It reports false if the cache lacks the shard.
func (c *shardCache) get(hash blob.Hash) ([]byte, bool) {
	data, err := c.store.Get(hash)
	return data, err == nil && c.store.Touch(hash)
}

// put adds a shard to the cache, and evicts other shards if it needs their room. It ignores a shard that is larger than
// the whole cache.
func (c *shardCache) put(data []byte) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size := int64(len(data))
	if size > c.limitBytes {
		return nil
	}
	if c.usedBytes+size > c.limitBytes {
		// Trimming reads the whole directory, so it frees a tenth more than this shard needs.
		c.usedBytes, err = c.store.Trim((c.limitBytes - size) / 10 * 9)
		if err != nil {
			return err
		}
	}
	c.usedBytes += size
	_, err = c.store.Put(data)
	return err
}
