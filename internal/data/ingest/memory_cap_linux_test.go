//go:build !race

package ingest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/assay/assay/internal/testkit/idxtest"
)

// capBytes is how much address space a capped process may map beyond what it has at the start of its test.
const capBytes = 384 << 20

// A forgedSource is a folder that must be refused, and some words of the error.
type forgedSource struct {
	want    string
	content files
}

// imagesClaiming returns a small file of each format, by its extension, whose header claims the given side.
func imagesClaiming(side uint16) files {
	pack := func(order binary.ByteOrder, start string, fields ...any) []byte {
		packed := []byte(start)
		for _, field := range fields {
			packed = must(binary.Append(packed, order, field))
		}
		return append(packed, make([]byte, 16)...)
	}
	big, little, wide := binary.BigEndian, binary.LittleEndian, uint32(side)
	chunk := pack(big, "IHDR", wide, wide, []byte{16, 6, 0, 0, 0})[:17] // Each pixel takes eight bytes.
	photo := jpegOf(pattern(7, 7, 0))
	copy(photo[bytes.Index(photo, []byte{0xff, 0xc0})+5:], pack(big, "", side, side)[:4])
	var tags []uint16
	for _, tag := range [][2]uint16{{256, side}, {257, side}, {258, 16}, {262, 1}, {273, 8}, {279, 1}} {
		tags = append(tags, tag[0], 3, 1, 0, tag[1], 0) // Each entry holds one 16-bit number.
	}
	return files{
		"png": pack(big, "\x89PNG\r\n\x1a\n", uint32(13), chunk, crc32.ChecksumIEEE(chunk), uint32(2), []byte("IDAT")),
		"jpg": photo,
		"gif": pack(little, "GIF89a", side, side, []byte("\x80\x00\x00abcdef,\x00\x00\x00\x00"), side, side),
		"bmp": pack(little, "BM", []uint32{70, 0, 54, 40, wide, wide, 24<<16 | 1, 0, 0, 0, 0, 0, 0}),
		"tif": pack(little, "II*\x00", uint32(8), uint16(6), tags),
		"webp": pack(little, "RIFF", uint32(34), []byte("WEBPVP8 "), uint32(22),
			[]byte("\x10\x00\x00\x9d\x01\x2a"), side, side),
		"ppm": fmt.Appendf(nil, "P6 %d %[1]d 65535 abc", side),
	}
}

// forgedImages returns images that claim a size within the limit on pixels and one past it, loose and in Parquet.
func forgedImages() (forged []forgedSource) {
	for side, want := range map[uint16]string{11000: "cut off or forged", 16000: "must have 1 to 134217728"} {
		images := imagesClaiming(side)
		for extension, content := range images {
			forged = append(forged, forgedSource{want, files{"a/1." + extension: content, "b/1.png": dot(1)}})
		}
		shard := shardOf("", hubRow{hubImage{images["png"], "1.png"}, 0}, hubRow{hubImage{dot(1), "2.png"}, 1})
		forged = append(forged, forgedSource{want, files{"train.parquet": shard}})
	}
	return forged
}

// forgedArrays returns NumPy arrays, loose and in an archive, and IDX files, whose headers claim gigabytes.
// CIFAR's files have no header.
func forgedArrays() (forged []forgedSource) {
	const rows = 1 << 30
	for want, x := range map[string][]byte{
		"and it ends after 0":             npyHeader("<f4", "False", rows, 9),
		"and its header promises":         npyHeader("<f4", "True", rows, 9),
		"claims the shape":                npyHeader("<f4", "False", rows, 1<<9, 1<<9, 1<<9),
		"claims a header of 4294967295 b": []byte("\x93NUMPY\x02\x00\xff\xff\xff\xff"),
	} {
		pair := files{"x_train.npy": x, "y_train.npy": npyHeader("|u1", "False", rows)}
		forged = append(forged, forgedSource{want, pair}, forgedSource{want, files{"a.npz": zipOf("", pair)}})
	}
	for want, images := range map[string][]byte{
		"and it ends after 0":    idxtest.Encode([]byte{}, rows, 28, 28),
		"claims 2147483648 rows": idxtest.Encode([]byte{}, 1<<31, 28, 28),
		"claims rows of shape":   idxtest.Encode([]float32{}, rows, 1<<15, 1<<15),
	} {
		pair := files{"train-images": images, "train-labels": idxtest.Encode([]byte{}, rows)}
		forged = append(forged, forgedSource{want, pair})
	}
	return forged
}

// Each file is read in a process of its own, which the kernel denies memory past the cap.
func TestForgedFilesAreRefusedUnderACapOnMemory(t *testing.T) {
	const greedy = "allocate past the cap"
	if source := os.Getenv("ASSAY_TEST_SOURCE"); source != "" {
		size := regexp.MustCompile(`VmSize:\s*(\d+) kB`).FindSubmatch(must(os.ReadFile("/proc/self/status")))
		limit := must(strconv.ParseUint(string(size[1]), 10, 64))<<10 + capBytes
		must(0, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}))
		if source == greedy {
			runtime.KeepAlive(make([]byte, 2*capBytes))
		}
		refused(t, source, "", os.Getenv("ASSAY_TEST_WANT"))
		return
	}
	run := func(source, want string) (string, error) {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		// Each thread of the C library would otherwise reserve an arena of its own.
		child.Env = append(os.Environ(), "ASSAY_TEST_SOURCE="+source, "ASSAY_TEST_WANT="+want,
			"GOMAXPROCS=2", "MALLOC_ARENA_MAX=1")
		out, err := child.CombinedOutput()
		return string(out), err
	}
	if out, _ := run(greedy, ""); !strings.Contains(out, "out of memory") {
		t.Fatalf("the cap does not hold: %.500s", out)
	}
	for _, f := range forgeries() {
		if out, err := run(file(t, "t", f.content), f.want); err != nil {
			t.Errorf("%s: %v: %.500s", f.want, err, out)
		}
	}
	for _, f := range slices.Concat(forgedImages(), forgedArrays()) {
		if out, err := run(idxtest.Folder(t, f.content), f.want); err != nil {
			t.Errorf("%v, %s: %v: %.500s", backwards(f.content), f.want, err, out)
		}
	}
}
