# Fv/Fm images of mung bean seedlings, in the table that `cropsweep fluorescence` writes (docs/papers.md).
# The study's images are not public: point `source` at your own.
source: ../data/mungbean/plants.csv
image: image
label: grade                  # HR, R, MR, S, HS or control
group: '([^/_]+)_[^/]*$'      # the accession, which starts each name: acc017_drought_2.png
split: [0.8, 0.1, 0.1]
