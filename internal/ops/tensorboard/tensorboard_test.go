package tensorboard

import (
	"encoding/hex"
	"testing"
	"time"
)

// The expected bytes are what TensorBoard's own RecordWriter writes for the same two events.
func TestRecords(t *testing.T) {
	at := time.Unix(1_700_000_000, 5e8)
	const want = "1800000000000000a37f4b220900002040fc54d9411a0d627261696e2e4576656e743a322b353110" +
		"2100000000000000017becf60900002040fc54d94110ac022a130a110a0a747261696e2f6c6f7373150000803e0da12f0e"
	if got := hex.EncodeToString(append(Start(at), Scalar(at, "train/loss", 300, 0.25)...)); got != want {
		t.Errorf("got %s", got)
	}
}
