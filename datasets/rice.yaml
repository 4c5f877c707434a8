# Rice leaf scans of one growth stage; the study models each stage separately (docs/papers.md).
# Its images are not public: point `source` at your own table, with these columns:
#
#   image,nitrogen,plot,block
#   scans/0001.jpg,N1,N1-1,1
source: ../data/rice/labels.csv
image: image
label: nitrogen               # 0, 210, 300 and 390 kg/hm²
ordered: [N1, N2, N3, N4]
group: plot
# Each level grows on three plots, one per block, so each part of the split gets one block.
split: {val: {block: 2}, test: {block: 3}}
