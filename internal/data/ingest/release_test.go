package ingest

import (
	"image"
	"testing"

	"github.com/assay/assay/internal/testkit/idxtest"
)

// The hashes are those that the first release gives these sources, which it read rightly.
func TestImagesAndArraysKeepTheHashesOfTheRelease(t *testing.T) {
	deep := func(samples ...byte) []byte {
		return pngOf(&image.Gray16{Pix: samples, Stride: len(samples), Rect: image.Rect(0, 0, len(samples)/2, 1)})
	}
	for name, c := range map[string]struct {
		content files
		want    string
	}{
		"numbered classes": {dots(numberedNames("%d/1", 12)), "8805097475279dbe"},
		"splits with deeper folders": {
			dots("d/train/a/x/1 d/train/b/1 d/val/a/1 d/test/b/1"), "2c599ce30658bbfd",
		},
		"classes named like splits": {dots("train/1 test_tube/1 valid/1 car/1"), "2175e6f43fe3b0b3"},
		"files that agree with the folders": {
			dots("a/1 a/2 b/3", "labels.csv", "file,label\n3.png,b\n1.png,a\n", "train.txt", "a/1\n",
				"a/boxes.txt", "1.png 0 0 1 1\n", "test.csv", "file\nabsent.png\n"),
			"4ff4efe867f77e48",
		},
		"metadata that agrees with the folders": {
			dots("10/1 9/1 9/2", "metadata.csv", "file_name,label\n9/2.png,9\n9/1.png,9\n10/1.png,10\n"),
			"cf37ce9e59e1d2e3",
		},
		"16 bits in full": {files{"a/1.png": deep(0, 1, 200, 7), "b/1.png": deep(90, 3, 9, 9)}, "22b942435784d736"},
		"floats with channels last": {
			files{"x.npy": array("<f4", make([]float32, 15), 1, 5, 1, 3), "y.npy": array("|u1", []byte{0}, 1)},
			"f19745b2f2e2baa7",
		},
		"a table with a plot": {dots("1", "t.csv", "x,y\n1,0.5\n2,1.5\n3,4\n4,2\n"), "58ff247a6442bd88"},
	} {
		if got := read(t, idxtest.Folder(t, c.content), "").Hash().String(); got[:16] != c.want {
			t.Errorf("%s has the hash %s, and the release gave %s", name, got, c.want)
		}
	}
}
