package ingest

import (
	"image"
	"maps"
	"slices"
	"testing"

	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/testkit/idxtest"
)

// refusedOrSound ingests files of arbitrary content, and checks that they are either refused or give a valid dataset.
func refusedOrSound(t *testing.T, options string, content files) {
	store := memory{}
	r := newReading(t.Context(), Config{Spec: withOptions("", options), Put: store.put})
	defer r.files.Close()
	var list []unpack.File
	for _, name := range slices.Sorted(maps.Keys(content)) {
		list = append(list, r.files.Bytes(name, content[name]))
	}
	if m, err := r.read(list); err == nil {
		checkStored(t, m, store.get)
	}
}

func FuzzIDX(f *testing.F) {
	images, labels := fifty()
	f.Add(images, labels)
	f.Add(zipped(images), idxtest.Encode(make([]float32, 100), 50, 2))
	f.Fuzz(func(t *testing.T, images, labels []byte) {
		refusedOrSound(t, "", files{"train-images": images, "train-labels": labels})
	})
}

func FuzzCIFAR(f *testing.F) {
	f.Add(make([]byte, 1+cifarPixels), []byte("a b c d e f g h i j"))
	f.Fuzz(func(t *testing.T, batch, names []byte) {
		refusedOrSound(t, "", files{"data_batch_1.bin": batch, "batches.meta.txt": names})
	})
}

func FuzzArrays(f *testing.F) {
	f.Add(array("<f2", []uint16{1, 2, 3, 4}, 2, 2), array("|S2", []byte("abc\x00"), 2))
	f.Add(append(npyHeader("|u1", "True", 1, 5, 2, 3), make([]byte, 30)...), array(">i2", []int16{0, 512}, 1, 2))
	f.Fuzz(func(t *testing.T, x, y []byte) {
		refusedOrSound(t, "", files{"x_train.npy": x, "y_train.npy": y})
	})
}

func FuzzTableOrText(f *testing.F) {
	options := []string{
		"", `format: "table" missing: "fill"`, `missing: "drop" label: "1"`,
		`categorical: "1" missing: "fill" header: true`, "context: 4",
	}
	for i := range options {
		f.Add(uint8(i), "a,b,y\n1,u,0\n2,\"v\"\"\n\",1\n3,u,1\n")
		f.Add(uint8(i), "\ufefftitle\r\n;a;y\r\n0;1.234,5;x\r\n1;;y\r\n")
		f.Add(uint8(i), "# x y\n1 2\n3e0\t4.5\n")
	}
	f.Fuzz(func(t *testing.T, choice uint8, text string) {
		refusedOrSound(t, options[int(choice)%len(options)], files{"data": []byte(text)})
	})
}

func FuzzParquet(f *testing.F) {
	type row struct{ X, Y float32 }
	f.Add(parquetOf([]row{{1, 0.5}, {2, 1.5}}))
	f.Fuzz(func(t *testing.T, data []byte) { refusedOrSound(t, "", files{"data": data}) })
}

func FuzzImages(f *testing.F) {
	other := pngOf(image.NewGray(image.Rect(0, 0, 1, 1)))
	f.Add(jpegOf(pattern(3, 5, 0)))
	f.Add(pngOf(pattern(5, 3, 0)))
	f.Fuzz(func(t *testing.T, data []byte) {
		refusedOrSound(t, "resize: [4, 4]", files{"a/1.png": data, "b/1.png": other})
	})
}

func FuzzArchives(f *testing.F) {
	table := files{"t.csv": []byte("a,y\n1,0.5\n")}
	f.Add(zipOf("a/", table))
	f.Add(tarOf("./", table))
	f.Add(zipped(tarOf("", files{"a.zip": zipOf("", table)})))
	f.Fuzz(func(t *testing.T, data []byte) { refusedOrSound(t, "", files{"data": data}) })
}
