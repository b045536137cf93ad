package ingest

import (
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"math"
	"slices"
	"testing"

	"github.com/assay/assay/internal/testkit/idxtest"
)

// seen returns the shape and the bytes that ingest makes of an image file for training. It also checks that reading
// the file for prediction gives the same bytes.
func seen(t *testing.T, content []byte) (shape []int, pixels []byte) {
	t.Helper()
	r := read(t, idxtest.Folder(t, files{"a/1.png": content, "b/1.png": content}), "")
	trained := r.sorted()[0][:r.Inputs()]
	_, predicted, err := inputsOf(t, file(t, "new.png", content), &r.Layout)
	if err != nil || !slices.Equal(predicted[0], trained) {
		t.Errorf("training reads %v, and predicting %v, %v", trained, predicted, err)
	}
	for _, value := range trained {
		pixels = append(pixels, byte(math.Round(255*float64(value))))
	}
	return r.Shape, pixels
}

func TestTransparencyIsReadAsAViewerShowsIt(t *testing.T) {
	drawn := func(level byte) []color.Color {
		return []color.Color{
			color.NRGBA{level, level, level, 0}, color.NRGBA{level, level, level, 51},
			color.NRGBA{level, level, level, 255},
		}
	}
	for level, want := range map[byte]string{0: "[255 204 0]", 100: "[255 224 100]", 255: "[0 51 255]"} {
		bounds := image.Rect(0, 0, 3, 1)
		plain, deep := image.NewNRGBA(bounds), image.NewNRGBA64(bounds)
		indexed := image.NewPaletted(bounds, drawn(level))
		var channels []byte
		for x, c := range drawn(level) {
			c := c.(color.NRGBA)
			plain.SetNRGBA(x, 0, c)
			widen := func(value uint8) uint16 { return 257 * uint16(value) }
			deep.SetNRGBA64(x, 0, color.NRGBA64{R: widen(c.R), G: widen(c.G), B: widen(c.B), A: widen(c.A)})
			indexed.SetColorIndex(x, 0, byte(x))
			channels = append(channels, c.R, c.G, c.B, c.A)
		}
		for _, img := range []image.Image{plain, deep, indexed} {
			_, pixels := seen(t, pngOf(img))
			equal(t, want, pixels[:3])
		}
		x, y := array("|u1", channels, 1, 1, 3, 4), array("|u1", []byte{0}, 1)
		npz := zipOf("", files{"x_train.npy": x, "y_train.npy": y})
		row := read(t, file(t, "a.npz", npz), "channels_last: true channels: 1").sorted()[0]
		toByte := func(value float32) float64 { return math.Round(255 * float64(value)) }
		equal(t, want, []float64{toByte(row[0]), toByte(row[1]), toByte(row[2])})
	}
}

// exifOf returns EXIF data with another tag ahead of the orientation.
func exifOf(order binary.AppendByteOrder, orientation uint16) []byte {
	data := []byte("MM")
	if order == binary.LittleEndian {
		data = []byte("II")
	}
	data = order.AppendUint16(order.AppendUint32(order.AppendUint16(data, 42), 8), 2)
	for _, entry := range [][2]uint16{{0x0100, 3}, {0x0112, orientation}} {
		data = order.AppendUint32(order.AppendUint16(order.AppendUint16(data, entry[0]), 3), 1)
		data = order.AppendUint16(order.AppendUint16(data, entry[1]), 0)
	}
	return order.AppendUint32(data, 0)
}

func pngWithExif(plain, exif []byte) []byte {
	const afterHeader = 33
	chunk := append([]byte("eXIf"), exif...)
	length := binary.BigEndian.AppendUint32(nil, uint32(len(exif)))
	chunk = binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk))
	return slices.Concat(plain[:afterHeader], length, chunk, plain[afterHeader:])
}

func jpegWithExif(plain, exif []byte) []byte {
	segment := func(content string) []byte {
		return append(binary.BigEndian.AppendUint16([]byte{0xff, 0xe1}, uint16(2+len(content))), content...)
	}
	return slices.Concat(plain[:2], segment("some XMP"), segment("Exif\x00\x00"+string(exif)), plain[2:])
}

func TestImagesAreTurnedAsTheirExifSays(t *testing.T) {
	stored := &image.Gray{Pix: []byte{1, 2, 3, 4, 5, 6}, Stride: 3, Rect: image.Rect(0, 0, 3, 2)}
	for orientation, want := range []string{
		0: "[1 2 3] [1 2 3 4 5 6]", // 0 is not a valid orientation.
		1: "[1 2 3] [1 2 3 4 5 6]",
		2: "[1 2 3] [3 2 1 6 5 4]",
		3: "[1 2 3] [6 5 4 3 2 1]",
		4: "[1 2 3] [4 5 6 1 2 3]",
		5: "[1 3 2] [1 4 2 5 3 6]",
		6: "[1 3 2] [4 1 5 2 6 3]",
		7: "[1 3 2] [6 3 5 2 4 1]",
		8: "[1 3 2] [3 6 2 5 1 4]",
	} {
		for _, order := range []binary.AppendByteOrder{binary.BigEndian, binary.LittleEndian} {
			shape, pixels := seen(t, pngWithExif(pngOf(stored), exifOf(order, uint16(orientation))))
			equal(t, want, shape, pixels)
		}
	}

	photo, exif := jpegOf(pattern(16, 24, 1)), exifOf(binary.BigEndian, 6)
	_, flat := seen(t, photo)
	shape, turned := seen(t, jpegWithExif(photo, exif))
	equal(t, "[3 24 16] true true", shape, turned[0] == flat[15*24], turned[24*16-1] == flat[23])
	for length := range 30 { // Each of these lengths cuts off the orientation tag.
		shape, _ := seen(t, jpegWithExif(photo, exif[:length]))
		equal(t, "[3 16 24]", shape)
	}
}

func TestSixteenBitImagesKeepTheirSamplesApart(t *testing.T) {
	for want, samples := range map[string][]uint16{
		"[0 23 219]":  {0, 23, 219},          // 8 bits in a 16-bit file
		"[0 62 255]":  {1, 1000, 4095},       // 12 bits
		"[0 100 250]": {29001, 29101, 29251}, // a thermal camera's narrow band
		"[0 39 255]":  {1, 10000, 65535},     // the whole range
		"[3 5 9]":     {3 * 257, 5 * 257, 9 * 257},
	} {
		img := image.NewGray16(image.Rect(0, 0, 3, 1))
		for x, sample := range samples {
			img.SetGray16(x, 0, color.Gray16{sample})
		}
		_, pixels := seen(t, pngOf(img))
		equal(t, want, pixels)
	}

	// One scale serves all the images, so a dark one stays dark when it is predicted alone.
	deep := func(sample uint16) []byte {
		pixel := binary.BigEndian.AppendUint16(nil, sample)
		return pngOf(&image.Gray16{Pix: pixel, Stride: 2, Rect: image.Rect(0, 0, 1, 1)})
	}
	r := read(t, idxtest.Folder(t, files{"a/1.png": deep(161), "b/1.png": deep(4000)}), "")
	equal(t, "10a 250b | |", r.labelled())
	for sample, want := range map[uint16]float32{161: 10. / 255, 60000: 1} {
		_, rows, err := inputsOf(t, file(t, "new.png", deep(sample)), &r.Layout)
		equal(t, "<nil> true", err, rows[0][0] == want)
	}
}
