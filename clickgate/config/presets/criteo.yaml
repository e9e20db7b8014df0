# Criteo's Display Advertising Challenge: a label, 13 integers and 26 hashed categories, no header.
format: 1
name: criteo
model: deepfwfm

source:
  header: [label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
           C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
           C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]

# There is no time column, so rows are taken in order on a synthetic clock of one row a second.
columns:
  label: label
  numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
  categorical: [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
                C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]

entities:
  c7:
    key: C7
    counts: {window: 7d, step: 1h}

pruning:
  profile: latency  # accuracy, latency or memory

gate:
  margin: 0.005  # suits a sample of about 100,000 rows; use 0.001 on the full set
