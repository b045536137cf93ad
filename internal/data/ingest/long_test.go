package ingest

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"image"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
)

const longBytes = 2 << 30

func writeLongTable(w io.Writer) {
	random := rand.New(rand.NewPCG(1, 2))
	block := []byte(column("", 1000, func(i int) string {
		var line strings.Builder
		for range 40 {
			fmt.Fprintf(&line, "%.6f,", random.NormFloat64())
		}
		return fmt.Sprint(line.String(), "kind ", i%7, ",class ", i%10)
	}))
	for range longBytes/len(block) + 1 {
		must(w.Write(block))
	}
}

func writeLongImages(w io.Writer) {
	img := image.NewGray(image.Rect(0, 0, 128, 128))
	must(rand.NewChaCha8([32]byte{}).Read(img.Pix))
	data, zipper := pngOf(img), must(gzip.NewWriterLevel(w, gzip.NoCompression))
	archive := tar.NewWriter(zipper)
	for i := range longBytes/len(data) + 1 {
		name := fmt.Sprintf("photos/class-%d/%08d.png", i%100, i)
		must(0, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(data))}))
		must(archive.Write(data))
	}
	must(0, errors.Join(archive.Close(), zipper.Close()))
}

// writeLongShard writes images as Hugging Face does, in row groups of 100.
func writeLongShard(w io.Writer) {
	noise, img := rand.NewChaCha8([32]byte{}), image.NewGray(image.Rect(0, 0, 128, 128))
	rows := make([]hubRow, 100)
	for i := range rows {
		must(noise.Read(img.Pix))
		rows[i] = hubRow{hubImage{pngOf(img), fmt.Sprint(i, ".png")}, int64(i % 10)}
	}
	shard := parquet.NewGenericWriter[hubRow](w, parquet.Compression(&parquet.Snappy), parquet.MaxRowsPerRowGroup(100),
		parquet.SkipPageBounds("image", "bytes"), parquet.SkipPageStatistics("image", "bytes"))
	for range longBytes/(len(rows)*len(rows[0].Image.Bytes)) + 1 {
		must(shard.Write(rows))
	}
	must(0, shard.Close())
}

// Each source is read in its own process, so that the kernel can report the peak memory of that read alone.
func TestTwoGigabytesTakeUnder300Megabytes(t *testing.T) {
	if os.Getenv("ASSAY_TEST_LONG") == "" || runtime.GOOS != "linux" {
		t.Skip("set ASSAY_TEST_LONG, on Linux")
	}
	if source := os.Getenv("ASSAY_TEST_SOURCE"); source != "" {
		m := must(Read(t.Context(), Config{Spec: from(source), Put: Discard}))
		peak := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(must(os.ReadFile("/proc/self/status")))
		megabytes := must(strconv.Atoi(string(peak[1]))) * 1024 / 1e6
		t.Logf("%d training rows of shape %v in %d MB", m.Train.Rows, m.Shape, megabytes)
		if megabytes >= 300 || m.Train.Rows < 100_000 {
			t.Fail()
		}
		return
	}
	for name, write := range map[string]func(io.Writer){
		"table.csv": writeLongTable, "images.tar.gz": writeLongImages, "images.parquet": writeLongShard,
		"table.jsonl": writeLongJSON, "table.arff": writeLongARFF, "lists.parquet": writeLongLists,
	} {
		t.Run(name, func(t *testing.T) {
			f := must(os.Create(filepath.Join(t.TempDir(), name)))
			w := bufio.NewWriter(f)
			write(w)
			must(0, errors.Join(w.Flush(), f.Close()))
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^TestTwoGigabytes")
			child.Env = append(os.Environ(), "ASSAY_TEST_SOURCE="+f.Name())
			out, err := child.CombinedOutput()
			t.Logf("%s", out)
			if err != nil {
				t.Error(err)
			}
		})
	}
}
