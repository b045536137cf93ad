package ingest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/idxtest"
)

// BenchmarkTenTimesTheImages reports how many times longer each layout takes with ten times its images. The number of
// classes, files of labels and shards grows too, so a search through any of them would show.
func BenchmarkTenTimesTheImages(b *testing.B) {
	const few = 2000
	for name, layout := range map[string]func(content files, i int){
		"folders": func(content files, i int) { content[fmt.Sprintf("c%d/%d.png", i/10, i%10)] = dot(i) },
		"one file of labels": func(content files, i int) {
			content[fmt.Sprintf("images/i%d.png", i)] = dot(i)
			content["labels.txt"] = fmt.Appendf(content["labels.txt"], "i%d,c%d\n", i, i/10)
		},
		"many files of labels": func(content files, i int) {
			content[fmt.Sprintf("part%d/%d.png", i/10, i%10)] = dot(i)
			content[fmt.Sprintf("part%d/metadata.csv", i/10)] = []byte("file_name,label\n" +
				strings.ReplaceAll(numberedNames("%d.png,a\n", 10), " ", ""))
		},
		"shards": func(content files, i int) {
			if i%10 == 0 {
				content[fmt.Sprintf("train-%05d.parquet", i/10)] = hubShard("", i, make([]int64, 10)...)
			}
		},
	} {
		b.Run(name, func(b *testing.B) {
			var seconds [2]float64
			var sources [2]string
			for k, images := range []int{few, 10 * few} {
				content := files{}
				for i := range images {
					layout(content, i)
				}
				sources[k] = idxtest.Folder(b, content)
			}
			for b.Loop() {
				for k, source := range sources {
					start := b.Elapsed()
					must(Read(b.Context(), Config{Spec: from(source), Put: Discard}))
					seconds[k] += (b.Elapsed() - start).Seconds()
				}
			}
			b.ReportMetric(seconds[1]/seconds[0], "times")
		})
	}
}
