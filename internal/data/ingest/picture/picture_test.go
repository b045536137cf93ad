package picture

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/color/palette"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/image/bmp"
	"golang.org/x/image/tiff"
)

// pixelsOf measures and decodes a file at its own size.
func pixelsOf(file []byte) (Header, []byte, error) {
	h, err := Measure(bufio.NewReader(bytes.NewReader(file)))
	if err != nil {
		return h, nil, err
	}
	pixels := make([]byte, h.Bytes())
	return h, pixels, Decode(pixels, h.Shape, nil, bufio.NewReader(bytes.NewReader(file)))
}

func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// encoders holds a function that writes each format that Go can write.
var encoders = map[string]func(io.Writer, image.Image) error{
	"PNG": png.Encode, "BMP": bmp.Encode,
	"GIF":  func(w io.Writer, m image.Image) error { return gif.Encode(w, m, nil) },
	"JPEG": func(w io.Writer, m image.Image) error { return jpeg.Encode(w, m, nil) },
	"TIFF": func(w io.Writer, m image.Image) error { return tiff.Encode(w, m, nil) },
}

func encoded(t testing.TB, kind string, img image.Image) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := encoders[kind](&out, img); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestFilesAreDecodedAsPillowDecodesThem(t *testing.T) {
	for name, tolerance := range map[string]int{
		"lossy.webp": 2, "lossy-alpha.webp": 2, "lossless-turned.webp": 0, "lzw-turned.tif": 0, "fax.tif": 0,
		"bitmap.pbm": 0,
	} {
		got, pixels, err := pixelsOf(fixture(t, name))
		want, wantPixels, _ := pixelsOf(fixture(t, name+".png"))
		if err != nil || got.Height != want.Height || got.Width != want.Width {
			t.Errorf("%s: got %v, %v, want %v", name, got, err, want)
			continue
		}
		for i, value := range pixels {
			if difference := int(value) - int(wantPixels[i]); max(difference, -difference) > tolerance {
				t.Errorf("%s: value %d is %d, and Pillow's is %d", name, i, value, wantPixels[i])
				break
			}
		}
	}
}

func TestLosslessFormatsGiveTheSamePixels(t *testing.T) {
	colours := image.NewPaletted(image.Rect(0, 0, 3, 2), palette.WebSafe)
	greys := image.NewPaletted(colours.Rect, color.Palette{color.Gray{0}, color.Gray{51}, color.Gray{255}})
	copy(colours.Pix, []byte{0, 1, 6, 36, 215, 100})
	copy(greys.Pix, []byte{0, 1, 2, 2, 1, 0})
	for img, netpbm := range map[*image.Paletted][]string{
		colours: {
			"P3\n# made by hand\n3 2\n5\n0 0 0  0 0 1  0 1 0\n1 0 0  5 5 5  2 4 4",
			"P6 3 2 255\n\x00\x00\x00\x00\x003\x003\x003\x00\x00\xff\xff\xff\x66\xcc\xcc",
		},
		greys: {
			"P2\r\n3 2\r\n255\r\n0 51 255\r\n255 51 0\r\n",
			"P5\n3 2\n65535\n\x00\x0033\xff\xff\xff\xff33\x00\x00",
		},
	} {
		want, wantPixels, _ := pixelsOf(encoded(t, "PNG", img))
		for _, file := range [][]byte{
			encoded(t, "BMP", img), encoded(t, "GIF", img), encoded(t, "TIFF", img),
			[]byte(netpbm[0]), []byte(netpbm[1]),
		} {
			got, pixels, err := pixelsOf(file)
			if err != nil || got.Shape != want.Shape || !slices.Equal(pixels, wantPixels) {
				t.Errorf("%.3q: got %v %v %v, want %v %v", file, got, pixels, err, want, wantPixels)
			}
		}
	}
	if _, pixels, err := pixelsOf([]byte("P1\n3 1\n010")); err != nil || string(pixels) != "\xff\x00\xff" {
		t.Error(pixels, err)
	}
	if kind := Kind([]byte("P1 2 3\nP2 4 5\n")); kind != "" {
		t.Errorf("a table is taken for a %s image", kind)
	}
}

func TestTransparencyInTIFFAndGIFFiles(t *testing.T) {
	premultiplied := &image.RGBA{Pix: []byte{51, 0, 0, 51}, Stride: 4, Rect: image.Rect(0, 0, 1, 1)}
	_, pixels, err := pixelsOf(encoded(t, "TIFF", premultiplied))
	if err != nil || string(pixels) != "\xff\xcc\xcc" {
		t.Error(pixels, err)
	}
	frame := image.NewPaletted(image.Rect(1, 0, 2, 1), color.Palette{color.Black, color.White})
	var file bytes.Buffer
	if err := gif.EncodeAll(&file, &gif.GIF{
		Image: []*image.Paletted{frame, frame}, Delay: []int{1, 1}, Config: image.Config{Width: 3, Height: 1},
	}); err != nil {
		t.Fatal(err)
	}
	if h, pixels, err := pixelsOf(file.Bytes()); err != nil || !h.HasPages || string(pixels) != "\xff\x00\xff" {
		t.Error(h, pixels, err)
	}
}

func TestValidFilesThatCannotBeDecodedAreNotCalledDamaged(t *testing.T) {
	colour := image.NewRGBA(image.Rect(0, 0, 16, 16))
	mixed := encoded(t, "JPEG", colour)
	const lastSamplingFactors = 17
	mixed[bytes.Index(mixed, []byte{0xff, 0xc0})+lastSamplingFactors] = 0x12
	for name, file := range map[string][]byte{
		"progressive, with restart markers": fixture(t, "progressive-restart.jpg"),
		"subsampling":                       mixed,
		"an animation":                      fixture(t, "animated.webp"),
		"color model":                       fixture(t, "cmyk.tif"),
		"valid HEIF":                        []byte("\x00\x00\x00\x18ftypheic"),
	} {
		_, _, err := pixelsOf(file)
		if !errors.As(err, new(VariantError)) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for kind := range encoders {
		file := encoded(t, kind, colour)
		if _, _, err := pixelsOf(file[:len(file)*2/3]); err == nil || errors.As(err, new(VariantError)) {
			t.Errorf("a %s file that is cut off gave %v", kind, err)
		}
	}
}

// forged returns a small file of each format whose header claims the given side.
func forged(t testing.TB, side int) map[string][]byte {
	all := map[string][]byte{"PPM": fmt.Appendf(nil, "P6\n%d %d\n255\nabc", side, side)}
	for kind := range encoders {
		all[kind] = encoded(t, kind, image.NewRGBA64(image.Rect(0, 0, 7, 7)))
	}
	big, little := binary.BigEndian, binary.LittleEndian
	big.PutUint64(all["PNG"][16:], uint64(side)<<32|uint64(side))
	big.PutUint32(all["PNG"][29:], crc32.ChecksumIEEE(all["PNG"][12:29]))
	big.PutUint32(all["JPEG"][bytes.Index(all["JPEG"], []byte{0xff, 0xc0})+5:], uint32(side<<16|side))
	little.PutUint64(all["BMP"][18:], uint64(side)<<32|uint64(side))
	little.PutUint32(all["GIF"][6:], uint32(side<<16|side))
	entries, _, _ := tiffDirectory(all["TIFF"])
	little.PutUint16(entries[8:], uint16(side))
	little.PutUint16(entries[8+tiffEntryBytes:], uint16(side))
	all["WebP"] = fixture(t, "lossy.webp")
	little.PutUint32(all["WebP"][26:], uint32(side<<16|side))
	return all
}

func TestAForgedSizeIsRefusedBeforeItIsAllocated(t *testing.T) {
	for side, want := range map[int]string{11000: "cut off or forged", 16000: "must have 1 to 134217728"} {
		for kind, file := range forged(t, side) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, _, err := pixelsOf(file)
			runtime.ReadMemStats(&after)
			allocated := after.TotalAlloc - before.TotalAlloc
			if err == nil || !strings.Contains(err.Error(), want) || allocated > 1<<20 {
				t.Errorf("%s of side %d: %v, after allocating %d bytes", kind, side, err, allocated)
			}
		}
	}
	blank := image.NewGray(image.Rect(0, 0, 2100, 2100)) // A blank image is as small as an honest file gets.
	for _, kind := range []string{"PNG", "JPEG"} {
		if _, err := Measure(bufio.NewReader(bytes.NewReader(encoded(t, kind, blank)))); err != nil {
			t.Errorf("a blank %s: %v", kind, err)
		}
	}
}

func fuzzDecoding(t *testing.T, file []byte) {
	h, err := Measure(bufio.NewReader(bytes.NewReader(file)))
	if err != nil {
		return
	} else if h.Channels != 1 && h.Channels != 3 || h.Height < 1 || h.Width < 1 || h.Height*h.Width > maxPixels {
		t.Fatalf("the header %v was accepted", h)
	}
	err = Decode(make([]byte, 12), Shape{3, 2, 2}, Levels{0, 255}, bufio.NewReader(bytes.NewReader(file)))
	if err != nil && Kind(file) == "PPM" && strings.Contains(err.Error(), "runtime error") {
		t.Fatal(err)
	}
}

func FuzzNetpbm(f *testing.F) {
	for _, rest := range []string{
		"1\n2 1\n01", "2\n#c\n1 1\n7\n7", "4\n9 1\nab", "5\n1 1\n999\n\x01\x01", "6\n1 1\n255\nabc",
	} {
		f.Add(rest)
	}
	f.Fuzz(func(t *testing.T, rest string) { fuzzDecoding(t, []byte("P"+rest)) })
}

func FuzzAnyFormat(f *testing.F) {
	for _, file := range forged(f, 7) {
		f.Add(file)
	}
	f.Add(fixture(f, "lossless-turned.webp"))
	f.Add(fixture(f, "lzw-turned.tif"))
	f.Fuzz(fuzzDecoding)
}
