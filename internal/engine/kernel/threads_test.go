package kernel

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestAPanicOnAnyThreadReachesTheCallerOfSpread(t *testing.T) {
	const threads = 4
	e, err := New(Portable, threads)
	if err != nil {
		t.Fatal(err)
	}
	var (
		begun sync.WaitGroup
		ended atomic.Int64
	)
	begun.Add(threads)
	func() {
		defer func() {
			if cause := fmt.Sprint(recover()); !strings.HasPrefix(cause, "a bug\n") || ended.Load() != threads {
				t.Errorf("%d ranges had ended at the panic %q", ended.Load(), cause)
			}
		}()
		e.Spread(threads, 1, 1, func(int, int) {
			begun.Done()
			begun.Wait() // so that each range has a goroutine of its own
			ended.Add(1)
			panic("a bug")
		})
	}()
	var sum atomic.Int64
	e.Spread(100, 1, 1, func(lo, hi int) { sum.Add(int64(hi - lo)) })
	if sum.Load() != 100 {
		t.Errorf("afterwards the engine covered %d of 100 values", sum.Load())
	}
}

func TestCopyIsLikeTheBuiltIn(t *testing.T) {
	src := bytes.Repeat([]byte("seven b"), 100_000)
	for _, size := range []int{0, 1, 1 << 18, 1<<19 + 1, len(src) + 1} {
		got, want := make([]byte, size), make([]byte, size)
		if Copy(got, src) != copy(want, src) || !bytes.Equal(got, want) {
			t.Errorf("a copy into %d bytes differs", size)
		}
	}
}
