package tokenizer

import "strings"

// byteSymbols gives each byte a printable character, in which GPT-2 and its successors write their vocabularies. A
// byte that is a visible character of Latin-1 stands for itself, and the others take the code points from 256 up.
// symbolBytes is the inverse.
var byteSymbols, symbolBytes = func() (symbols [256]rune, bytes map[rune]byte) {
	const softHyphen = 0xAD
	bytes = map[rune]byte{}
	spare := rune(256)
	for b := range rune(256) {
		symbols[b] = b
		if visible := b > ' ' && b <= '~' || b >= '¡' && b != softHyphen; !visible {
			symbols[b] = spare
			spare++
		}
		bytes[symbols[b]] = byte(b)
	}
	return symbols, bytes
}()

// toByteSymbols writes each byte of a text as its character in byteSymbols.
func toByteSymbols(text string) string {
	var symbols strings.Builder
	symbols.Grow(len(text) + 1)
	for i := range len(text) {
		symbols.WriteRune(byteSymbols[text[i]])
	}
	return symbols.String()
}

// fromByteSymbols undoes toByteSymbols. A character that stands for no byte is kept as it is.
func fromByteSymbols(symbols string) string {
	var text strings.Builder
	for _, symbol := range symbols {
		if b, isByte := symbolBytes[symbol]; isByte {
			text.WriteByte(b)
		} else {
			text.WriteRune(symbol)
		}
	}
	return text.String()
}
