# Coffee leaves photographed and labelled by Esgario, Krohling and Ventura (MIT licence):
# doi:10.1016/j.compag.2019.105162, github.com/esgario/lara2018. Point `source` at your copy.
source: ../data/coffee-leaves/dataset.csv
image: "leaf/{id}.jpg"
label: predominant_stress     # for severity: data.label=severity data.ordered=true
