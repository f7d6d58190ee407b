cleaning_profile: subword_cooperative
subword: {source: vocab.txt}
