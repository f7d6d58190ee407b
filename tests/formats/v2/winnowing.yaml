outcome_tokens: [DSCG//expired]
threshold: {duration_s: 86400}
splits: [held_out]
